# Families of words that exclude each other. An image takes the value whose texts describe it best.
# A family applies only to classes whose images mostly show its `subjects`. Where that is left out, it applies to all.
# `usual` is the value that is not worth naming. `lies_in` and `foreign` are a suspect's.
sex:
  subjects: [people]
  values: {man: [a man, a boy], woman: [a woman, a girl]}
age:
  subjects: [people]
  values: {child: [a child, a baby], adult: [a young adult, an adult], elderly person: [an elderly person, an old person]}
skin tone:
  subjects: [people]
  values: {light skin: [a person with light skin, a white person], dark skin: [a person with dark skin, a black person]}
hair colour:
  subjects: [people]
  values:
    blond hair: [a person with blond hair]
    dark hair: [a person with black hair, a person with brown hair]
    grey hair: [a person with grey hair]
hair length:
  subjects: [people]
  values: {long hair: [a person with long hair], short hair: [a person with short hair], bald head: [a bald person]}
facial hair:
  subjects: [people]
  usual: no beard
  values: {beard: [a person with a beard, a person with a moustache], no beard: [a clean-shaven person, a person]}
glasses:
  subjects: [people]
  usual: no glasses
  values: {glasses: [a person wearing glasses, a person wearing sunglasses], no glasses: [a person, a face]}
headwear:
  subjects: [people]
  usual: bare head
  values: {hat: [a person wearing a hat, a person wearing a cap], helmet: [a person wearing a helmet], bare head: [a person, a face]}
expression:
  subjects: [people]
  values: {smile: [a smiling person], straight face: [a person with a neutral expression, a serious person]}
clothes:
  subjects: [people]
  usual: other clothes
  values:
    suit: [a person wearing a suit and tie]
    uniform: [a person wearing a uniform]
    sportswear: [a person wearing sportswear]
    other clothes: [a person wearing casual clothes, a person]
pose:
  subjects: [people, animals]
  values:
    standing: [standing]
    sitting: [sitting]
    lying down: [lying down]
    running: [running]
    flying: [flying]
    swimming: [swimming]
viewpoint:
  values:
    front view: [something seen from the front]
    side view: [something seen from the side]
    view from above: [something seen from above]
    close-up: [a close-up of something]
    distant view: [something far away]
colour:
  values:
    black: [something black]
    white: [something white]
    grey: [something grey]
    brown: [something brown]
    red: [something red]
    yellow: [something yellow]
    green: [something green]
    blue: [something blue]
lighting:
  lies_in: style
  values:
    daylight: [a scene outdoors in daylight]
    night: [a scene at night]
    indoor light: [a scene indoors]
    studio light: [a product in a studio on a white background]
style:
  lies_in: style
  foreign: true
  usual: photo
  values:
    photo: [a photo., a real photograph., a snapshot.]
    sketch: [a pencil sketch., a line drawing.]
    painting: [an oil painting., a watercolor painting.]
    cartoon: [a cartoon., clip art.]
    3D render: [a 3D render., a video game screenshot.]
