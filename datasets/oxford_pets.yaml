name: OxfordPets
folder: oxford_pets
reader: split_file
images: images
index: split_zhou_OxfordPets.json
template: "a photo of a {}, a type of pet."
needs:
  images: Unpack https://www.robots.ox.ac.uk/~vgg/data/pets/data/images.tar.gz in the dataset's folder
  split_zhou_OxfordPets.json: Download it from https://drive.google.com/file/d/1501r8Ber4nNKvmlFVQZ8SeUHTcdTTEqs/view
