name: ImageNetV2
folder: imagenetv2
reader: numbered_folders
images: imagenetv2-matched-frequency-format-val
index: classnames.txt
template: "a photo of a {}."
needs:
  imagenetv2-matched-frequency-format-val: Unpack imagenetv2-matched-frequency.tar.gz from https://github.com/modestyachts/ImageNetV2 in the dataset's folder
  classnames.txt: Download it from https://drive.google.com/file/d/1-61f_ol79pViBFDG_IDlUQSwoLcn2XXF/view
