name: StanfordCars
folder: stanford_cars
reader: split_file
images: "."
index: split_zhou_StanfordCars.json
template: "a photo of a {}."
needs:
  cars_train: Unpack http://ai.stanford.edu/~jkrause/car196/cars_train.tgz in the dataset's folder
  cars_test: Unpack http://ai.stanford.edu/~jkrause/car196/cars_test.tgz in the dataset's folder
  split_zhou_StanfordCars.json: Download it from https://drive.google.com/file/d/1ObCFbaAgVu0I-k_Au-gIUcefirdAuizT/view
