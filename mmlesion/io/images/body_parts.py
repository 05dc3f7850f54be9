"""Body regions and their keywords in the BodyPartExamined tag."""

_REGION_KEYWORDS = {
    "head": "HEAD BRAIN SKULL ORBIT SINUS FACE FACIAL JAW MANDIBLE MAXILLA TMJ CEREB KOPF SCHAEDEL",
    "neck": "NECK CSPINE LARYNX PHARYNX THYROID CAROTID HALS",
    "chest": "CHEST LUNG THORA HEART MEDIASTIN TSPINE BREAST ESOPHAG BRONCH CORONARY STERNUM",
    "abdomen": "ABD LIVER KIDNEY PANCREAS SPLEEN STOMACH COLON ADRENAL LSPINE",
    "pelvis": "PELVIS HIP BLADDER PROSTATE UTERUS OVARY RECTUM SSPINE BECKEN",
    "limb": "EXTREMITY LEG ARM KNEE FOOT ANKLE HAND WRIST ELBOW THIGH FEMUR HUMERUS",
}
BODY_PARTS = tuple(_REGION_KEYWORDS)


def parse_body_regions(text: str) -> set[str]:
    """Return the regions named in ``text``, such as ``CHESTABDPELVIS``; empty if unrecognized."""
    text = text.upper()
    return {
        region
        for region, keywords in _REGION_KEYWORDS.items()
        if any(keyword in text for keyword in (region.upper(), *keywords.split()))
    }
