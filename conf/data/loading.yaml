# What all data has.
batch_size: 32 # images in a step, over all processes together
batches_per_epoch: null # left out, one pass over the training images
validation: 0.1 # the share of the training data that is set aside
workers: auto # loader processes for each training process: none on the CPU, and up to 8 beside a GPU
