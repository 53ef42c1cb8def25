name: ImageNet
folder: imagenet
reader: imagenet
images: images
index: classnames.txt
template: "a photo of a {}."
needs:
  images/train: Put the ILSVRC2012 training images from https://image-net.org there, one folder for each WordNet id
  images/val: Put the ILSVRC2012 validation images from https://image-net.org there, one folder for each WordNet id
  classnames.txt: Download it from https://drive.google.com/file/d/1-61f_ol79pViBFDG_IDlUQSwoLcn2XXF/view
