"""Problems: the user's data, how it is built and stored, and what follows from it alone."""
