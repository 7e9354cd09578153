"""Reading and writing of images, masks, annotations and georeferencing."""
