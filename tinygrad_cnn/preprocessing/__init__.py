"""Convert an image file to the pixels that a network was trained on.

`image_loading` decodes any image to 8-bit grayscale or RGB. For a network trained on MNIST-style digits,
`components.find_digit` then segments the digit, and `rendering.render_digit` normalizes it as MNIST did.
"""
