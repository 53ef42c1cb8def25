name: FGVCAircraft
folder: fgvc_aircraft
reader: aircraft
images: images
index: variants.txt
template: "a photo of a {}, a type of aircraft."
needs:
  images: Unpack https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz and rename its data folder to fgvc_aircraft
  variants.txt: Copy it from the data folder of fgvc-aircraft-2013b.tar.gz
  images_variant_train.txt: Copy it from the data folder of fgvc-aircraft-2013b.tar.gz
  images_variant_val.txt: Copy it from the data folder of fgvc-aircraft-2013b.tar.gz
  images_variant_test.txt: Copy it from the data folder of fgvc-aircraft-2013b.tar.gz
