"""``python -m toc_opt`` is the command ``toc-opt``."""

from toc_opt.cli import main

if __name__ == "__main__":
    main()
