name: DescribableTextures
folder: dtd
reader: split_file
images: images
index: split_zhou_DescribableTextures.json
template: "{} texture."
needs:
  images: Unpack https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz beside the other datasets
  split_zhou_DescribableTextures.json: Download it from https://drive.google.com/file/d/1u3_QfB467jqHgNXC00UIzbLZRQCg2S7x/view
