# Things that can surround, accompany or mark an object without being part of it, by kind.
scene: >-
  ocean, sea, lake, river, pond, water, waves, beach, coast, harbor, marsh, swamp, waterfall, underwater, coral reef,
  swimming pool, aquarium, pier, canal, forest, trees, bamboo forest, jungle, rainforest, pine forest, woodland, bushes,
  branches, leaves, foliage, tree trunk, moss, ferns, grass, lawn, meadow, field, farmland, pasture, savanna, hay,
  garden, park, flowers, orchard, vineyard, greenhouse, reeds, autumn leaves, mountains, hills, cliff, rocks, canyon,
  cave, desert, sand, dunes, dirt, mud, gravel, pebbles, snow, ice, glacier, blue sky, clouds, overcast sky, sunset,
  night sky, fog, rain, smoke, fire, outer space, city, street, road, highway, sidewalk, parking lot, asphalt,
  railway tracks, train station, runway, airport, bridge, tunnel, skyscrapers, buildings, houses, village, ruins,
  construction site, factory, warehouse, garage, workshop, barn, stable, zoo enclosure, playground, stadium,
  sports field, tennis court, basketball court, race track, golf course, ski slope, gym, stage, concert, crowd, market,
  shop, supermarket, showroom, museum, church, library, classroom, office, laboratory, hospital, restaurant, cafe, bar,
  kitchen, living room, bedroom, bathroom, dining room, hallway, balcony, backyard, campsite, car interior, indoors,
  outdoors, brick wall, stone wall, concrete, painted wall, wallpaper, graffiti, wooden floor, wooden table, tiles,
  carpet, rug, marble, metal surface, fabric, blanket, tablecloth, cardboard, paper, conveyor belt, white background,
  black background, grey background, red background, green background, blue background, yellow background,
  pink background, purple background, orange background, brown background, striped background, checkered background,
  dotted background, studio backdrop
object: >-
  person, man, woman, child, baby, face, hand, fingers, feet, hair, beard, glasses, sunglasses, hat, helmet, gloves,
  face mask, necklace, earrings, necktie, suit, dress, uniform, shoes, backpack, handbag, umbrella, dog, cat, horse,
  cow, sheep, bird, fish, insect, butterfly, leash, collar, saddle, cage, fence, net, rope, chain, wire, power lines,
  pole, bird feeder, nest, food bowl, ball, soccer ball, tennis ball, frisbee, racket, toy, teddy bear, doll, balloon,
  kite, flag, traffic cone, traffic light, road sign, stop sign, street lamp, bench, car, truck, bus, train, bicycle,
  motorcycle, boat, airplane, tractor, wheel, tent, table, desk, chair, sofa, bed, pillow, curtain, window, door,
  stairs, shelf, mirror, lamp, candle, clock, vase, potted plant, flower, sunflower, book, newspaper, pen, box, basket,
  bucket, bag, bottle, can, cup, drinking glass, plate, bowl, tray, pan, fork, knife, spoon, chopsticks, napkin,
  cutting board, fruit, apple, banana, bread, pizza, sink, towel, television, computer, keyboard, phone, camera,
  microphone, guitar, cables, tools, ruler, coin, bandage, medical tube, ladder, barrel, statue, trash can,
  coloured square, coloured circle, triangle, star shape, heart shape, cross mark, smiley face
artefact: >-
  watermark, text overlay, caption, subtitles, copyright notice, logo, timestamp, date stamp, signature, handwriting,
  numbers, label, sticker, price tag, rubber stamp, barcode, QR code, scale bar, arrow, pen marks,
  picture frame, black border, white border, coloured border, black corners, vignette, collage, screenshot, scanned page,
  lens flare
style: >-
  pencil sketch, line drawing, ink drawing, charcoal drawing, cartoon, comic, anime, clip art, illustration,
  oil painting, watercolor painting, pop art, posterized colours, pixel art, 3D render, video game, engraving, embossing,
  mosaic, embroidery, origami, sculpture, tattoo, diagram, silhouette, neon outlines, negative image, thermal image,
  x-ray image, night vision
appearance: >-
  red tint, orange tint, yellow tint, green tint, cyan tint, blue tint, purple tint, pink tint, sepia tone,
  black and white, faded colours, oversaturated colours, high contrast, darkness, overexposure, camera flash, shadows,
  blur, motion blur, pixelation, image noise, film grain, JPEG artifacts, low resolution, fisheye distortion,
  upside down, tilted view, grid lines, scratches, stripes
