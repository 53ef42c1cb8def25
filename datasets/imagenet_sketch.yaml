name: ImageNetSketch
folder: imagenet-sketch
reader: wordnet_folders
images: images
index: classnames.txt
template: "a photo of a {}."
needs:
  images: Put the class folders from https://github.com/HaohanWang/ImageNet-Sketch there
  classnames.txt: Download it from https://drive.google.com/file/d/1-61f_ol79pViBFDG_IDlUQSwoLcn2XXF/view
