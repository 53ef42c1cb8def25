name: SUN397
folder: sun397
reader: split_file
images: SUN397
index: split_zhou_SUN397.json
template: "a photo of a {}."
needs:
  SUN397: Unpack SUN397.tar.gz (MD5 8ca2778205c41d23104230ba66911c7a) from the mirror https://huggingface.co/zhengli97/SUN397_Dataset in the dataset's folder
  split_zhou_SUN397.json: Download it from https://drive.google.com/file/d/1y2RD81BYuiyvebdN-JymPfyWYcd8_MUq/view
