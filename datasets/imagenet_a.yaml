name: ImageNetA
folder: imagenet-adversarial
reader: wordnet_folders
images: imagenet-a
index: classnames.txt
template: "a photo of a {}."
needs:
  imagenet-a: Unpack the archive from https://github.com/hendrycks/natural-adv-examples in the dataset's folder
  classnames.txt: Download it from https://drive.google.com/file/d/1-61f_ol79pViBFDG_IDlUQSwoLcn2XXF/view
