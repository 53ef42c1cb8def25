name: UCF101
folder: ucf101
reader: split_file
images: UCF-101-midframes
index: split_zhou_UCF101.json
template: "a photo of a person doing {}."
needs:
  UCF-101-midframes: Unpack UCF-101-midframes.zip from https://drive.google.com/file/d/10Jqome3vtUA2keJkNanAiFpgbyC9Hc2O/view in the dataset's folder
  split_zhou_UCF101.json: Download it from https://drive.google.com/file/d/1I0S0q91hJfsV9Gf4xDIjgDq4AqBNJb1y/view
