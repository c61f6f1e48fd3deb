"""The vocabulary of simulated queries and ads."""

_PRODUCTS_BY_TOPIC = {
    "shoes": "boots,sandals,sneakers,running shoes,slippers,loafers,hiking boots,heels",
    "travel": "flights,hotels,cruises,car rental,train tickets,ski holidays,hostels,city breaks",
    "electronics": "laptops,headphones,phones,tablets,cameras,monitors,printers,speakers",
    "home": "sofas,mattresses,curtains,rugs,desks,wardrobes,lamps,dining tables",
    "finance": "car insurance,mortgages,credit cards,loans,pensions,savings accounts,life insurance,tax advice",
    "health": "vitamins,contact lenses,dentists,hearing aids,glasses,massage,physiotherapy,sunscreen",
    "sports": "bicycles,treadmills,yoga mats,golf clubs,tennis rackets,kayaks,dumbbells,skis",
    "cars": "tyres,used cars,car batteries,roof racks,brake pads,dash cams,motor oil,vans",
    "garden": "lawn mowers,sheds,seeds,barbecues,fences,greenhouses,hoses,fruit trees",
    "food": "pizza,coffee beans,wine,meal kits,chocolate,tea,cheese,olive oil",
    "pets": "dog food,cat litter,aquariums,dog beds,bird cages,vets,leashes,cat toys",
    "fashion": "jeans,dresses,coats,watches,handbags,suits,scarves,earrings",
    "education": "spanish lessons,piano lessons,textbooks,maths tutors,degrees,coding courses,driving school,atlases",
    "movies": "cinema tickets,streaming plans,projectors,film posters,box sets,documentaries,comedies,soundtracks",
    "children": "strollers,toys,cribs,puzzles,scooters,diapers,board games,school bags",
    "services": "plumbers,movers,electricians,lawyers,cleaners,locksmiths,roofers,web hosting",
}
TOPICS = list(_PRODUCTS_BY_TOPIC)
# Interleaved, so that product p has topic p % len(TOPICS).
PRODUCTS = [
    name for row in zip(*(names.split(",") for names in _PRODUCTS_BY_TOPIC.values()), strict=True) for name in row
]
MODIFIERS = ["", "cheap", "best", "luxury", "local", "discount", "new", "quality"]
# The last word of a query, and what it does to the log odds of a click.
INTENTS = {"": 0.0, "deals": 0.4, "online": 0.2, "near me": 0.3, "prices": 0.1, "reviews": -0.5, "guide": -0.8}
OFFERS = {
    "Official Site": 0.3,
    "Half Price Today": 0.4,
    "Free Quote": 0.1,
    "Huge Range": 0.0,
    "Order Now": -0.1,
    "Learn More": -0.3,
    "Since 1985": -0.3,
    "Rated Five Stars": 0.1,
}
PROMISES = [
    "Free returns.",
    "Friendly support all week.",
    "No hidden fees.",
    "Trusted by thousands.",
    "Book in minutes.",
]
BRAND_STARTS = [
    "Amber",
    "Birch",
    "Cedar",
    "Delta",
    "Ember",
    "Fern",
    "Grove",
    "Heron",
    "Iris",
    "Juniper",
    "Kite",
    "Lark",
]
BRAND_ENDS = ["field", "works", "house", "line", "point", "bridge", "gate", "wood", "stone", "brook", "vale"]
DEVICES = {"mobile": 0.1, "desktop": -0.1, "tablet": 0.0}
MATCHES = ["exact", "phrase", "broad"]
