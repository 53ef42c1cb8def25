name: SUN397
folder: sun397
reader: split_file
images: SUN397
index: split_zhou_SUN397.json
template: "a photo of a {}."
needs:
  SUN397: Unpack http://vision.princeton.edu/projects/2010/SUN/SUN397.tar.gz in the dataset's folder
  split_zhou_SUN397.json: Download it from https://drive.google.com/file/d/1y2RD81BYuiyvebdN-JymPfyWYcd8_MUq/view
