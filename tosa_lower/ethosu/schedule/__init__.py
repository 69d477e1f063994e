"""Order, stripes, blocks, weight staging and addresses."""
