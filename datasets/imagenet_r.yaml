name: ImageNetR
folder: imagenet-rendition
reader: wordnet_folders
images: imagenet-r
index: classnames.txt
template: "a photo of a {}."
needs:
  imagenet-r: Unpack the archive from https://github.com/hendrycks/imagenet-r in the dataset's folder
  classnames.txt: Download it from https://drive.google.com/file/d/1-61f_ol79pViBFDG_IDlUQSwoLcn2XXF/view
