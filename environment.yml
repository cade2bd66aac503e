# toc-opt with Ipopt. From a clone: conda env create -f environment.yml
name: toc-opt
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - ipopt>=3.14
  - cyipopt>=1.5
  - pip
  - pip:
      - .[ipopt,test]
