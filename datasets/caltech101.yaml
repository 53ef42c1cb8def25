name: Caltech101
folder: caltech-101
reader: split_file
images: 101_ObjectCategories
index: split_zhou_Caltech101.json
template: "a photo of a {}."
needs:
  101_ObjectCategories: Unpack 101_ObjectCategories.tar.gz from https://data.caltech.edu/records/mzrjq-6wc02 in the dataset's folder
  split_zhou_Caltech101.json: Download it from https://drive.google.com/file/d/1hyarUivQE36mY6jSomru6Fjd-JzwcCzN/view
