name: EuroSAT
folder: eurosat
reader: split_file
images: "2750"
index: split_zhou_EuroSAT.json
template: "a centered satellite photo of {}."
needs:
  "2750": Unpack https://huggingface.co/datasets/torchgeo/eurosat/resolve/c877bcd43f099cd0196738f714544e355477f3fd/EuroSAT.zip (torchvision's source) in the dataset's folder
  split_zhou_EuroSAT.json: Download it from https://drive.google.com/file/d/1Ip7yaCWFi0eaOFUGga0lUdVi_DDQth1o/view
