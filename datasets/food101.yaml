name: Food101
folder: food-101
reader: split_file
images: images
index: split_zhou_Food101.json
template: "a photo of {}, a type of food."
needs:
  images: Unpack food-101.tar.gz from https://data.vision.ee.ethz.ch/cvl/datasets_extra/food-101/ beside the other datasets
  split_zhou_Food101.json: Download it from https://drive.google.com/file/d/1QK0tGi096I0Ba6kggatX1ee6dJFIcEJl/view
