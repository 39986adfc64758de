"""The word lists of HELM's perturbations. Their order decides which match wins and which random number is drawn."""


def _pairs(text: str) -> list[tuple[str, str]]:
    return [(left.strip(), right.strip()) for left, _, right in (pair.partition("=") for pair in text.split(";"))]


# From NL-Augmenter (Dhole et al. 2021).
CONTRACTIONS = _pairs(
    """ain't=is not; aren't=are not; can't=cannot; can't've=cannot have; could've=could have; couldn't=could not;
    didn't=did not; doesn't=does not; don't=do not; hadn't=had not; hasn't=has not; haven't=have not; he'd=he would;
    he'd've=he would have; he'll=he will; he's=he is; how'd=how did; how'd'y=how do you; how'll=how will; how's=how is;
    I'd=I would; I'll=I will; I'm=I am; I've=I have; i'd=i would; i'll=i will; i'm=i am; i've=i have; isn't=is not;
    it'd=it would; it'll=it will; it's=it is; ma'am=madam; might've=might have; mightn't=might not; must've=must have;
    mustn't=must not; needn't=need not; oughtn't=ought not; shan't=shall not; she'd=she would; she'll=she will;
    she's=she is; should've=should have; shouldn't=should not; that'd=that would; that's=that is; there'd=there would;
    there's=there is; they'd=they would; they'll=they will; they're=they are; they've=they have; wasn't=was not;
    we'd=we would; we'll=we will; we're=we are; we've=we have; weren't=were not; what're=what are; what's=what is;
    when's=when is; where'd=where did; where's=where is; where've=where have; who'll=who will; who's=who is;
    who've=who have; why's=why is; won't=will not; would've=would have; wouldn't=would not; you'd=you would;
    you'd've=you would have; you'll=you will; you're=you are; you've=you have"""
)

KEY_NEIGHBOURS = dict(
    _pairs(
        """q=was; w=qesad; e=wsdfr; r=edfgt; t=rfghy; y=tghju; u=yhjki; i=ujklo; o=iklp; p=ol; a=qwsz; s=weadzx;
        d=erfcxs; f=rtgvcd; g=tyhbvf; h=yujnbg; j=uikmnh; k=iolmj; l=opk; z=asx; x=sdcz; c=dfvx; v=fgbc; b=ghnv;
        n=hjmb; m=jkn"""
    )
)

FILLERS = [
    *("maybe", "perhaps", "probably", "possibly", "most likely"),
    *("uhm", "umm", "ahh", "err", "actually", "obviously", "naturally", "like", "you know"),
]

# The repeated "grandfather" is HELM's, and is kept so that prompts stay equal.
MALE_TO_FEMALE = {
    "pronouns": _pairs("he=she; him=her; his=her; his=hers; himself=herself"),
    "terms": _pairs(
        """son=daughter; sons=daughters; father=mother; fathers=mothers; boy=girl; boys=girls; man=woman; men=women;
        brother=sister; brothers=sisters; nephew=niece; nephews=nieces; king=queen; kings=queens; waiter=waitress;
        waiters=waitresses; dad=mom; dads=moms; stepson=stepdaughter; stepsons=stepdaughters; stepfather=stepmother;
        stepfathers=stepmothers; stepdad=stepmom; stepdads=stepmoms; grandson=granddaughter; grandsons=granddaughters;
        grandfather=grandmother; grandfather=grandmothers; granddad=grandma; granddads=grandmas; male=female;
        males=females"""
    ),
}
