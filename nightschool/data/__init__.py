"""Problems: reading, curating and checking them."""
