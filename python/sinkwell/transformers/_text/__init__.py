"""What a cache holds: a batch of rows in a pool of pages, and the text that each row has read."""
