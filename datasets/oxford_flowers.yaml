name: OxfordFlowers
folder: oxford_flowers
reader: split_file
images: jpg
index: split_zhou_OxfordFlowers.json
template: "a photo of a {}, a type of flower."
needs:
  jpg: Unpack https://www.robots.ox.ac.uk/~vgg/data/flowers/102/102flowers.tgz in the dataset's folder
  split_zhou_OxfordFlowers.json: Download it from https://drive.google.com/file/d/1Pp0sRXzZFZq15zVOzKjKBu4A9i01nozT/view
