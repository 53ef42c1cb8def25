name: EuroSAT
folder: eurosat
reader: split_file
images: "2750"
index: split_zhou_EuroSAT.json
template: "a centered satellite photo of {}."
needs:
  "2750": Unpack http://madm.dfki.de/files/sentinel/EuroSAT.zip in the dataset's folder
  split_zhou_EuroSAT.json: Download it from https://drive.google.com/file/d/1Ip7yaCWFi0eaOFUGga0lUdVi_DDQth1o/view
