"""English text for calibration and for measuring error. The two sets share no sentence."""

CALIBRATION = [
    "The ferry left the harbour an hour late because the fog would not lift.",
    "She planted tomatoes along the south wall, where the bricks hold the heat.",
    "Interest rates rose for the third time this year, and lenders followed within days.",
    "A compiler translates a program once so that it can run many times.",
    "Could you tell me which platform the night train to Vienna leaves from?",
    "The committee postponed its vote until the auditors had finished their report.",
    "Add the flour a spoonful at a time, and stir until no lumps remain.",
    "He scored twice in the second half, but the visitors still lost by a goal.",
    "Glaciers carve wide valleys, while rivers cut narrow ones.",
    "The patient was discharged on Tuesday with a week of antibiotics.",
    "I did not enjoy the film: the plot dragged and the ending made no sense.",
    "In 1889 the town had four mills, two schools and a single doctor.",
    "Please reset your password before the end of the month.",
    "Bees find their way home by the angle of the sun, even on cloudy days.",
    "The tenant must give sixty days of notice in writing.",
    "What a wonderful surprise it was to see you all at the station!",
]

EVALUATION = [
    "The museum reopens in May with a new wing for maps and globes.",
    "Heavy rain closed the mountain road, so we stayed another night in the village.",
    "How long should I boil an egg if I want the yolk to stay soft?",
    "The company reported lower profits and blamed the price of fuel.",
    "Children learn a second language faster than their parents do.",
    "A small crack in the pipe had been leaking into the cellar for years.",
    "The orchestra tuned quietly while the audience found their seats.",
    "Astronomers measured the distance to the star by watching it for six months.",
    "My parcel arrived damaged, and nobody at the help desk would answer.",
    "The judge ruled that the contract had never been valid.",
    "Wolves returned to the valley, and the willows along the river grew back.",
    "Turn left after the bakery and the library will be on your right.",
]


def passage(sentences: list[str], first: int) -> str:
    """All the sentences as one text, starting from the one numbered `first`."""
    return " ".join(sentences[first:] + sentences[:first])
