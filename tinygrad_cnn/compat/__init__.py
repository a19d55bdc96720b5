"""Names and argument forms that exist only because PyTorch programs use them."""
