"""Each module yields the blocks of one section of the page. `page.py` lists them in order."""
