"""Recognise what cloning adds to a protein."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_WORD = 6  # letters in a row that must be those of a tag
_LONGEST_END, _END_WORD = 50, 5  # residues
_SILENT_NORM = 60  # of a code; one of full weight has 127
_TAGS = {
    "pET-28 and pET-15": "MGSSHHHHHHSSGLVPRGSHMASMTGGQQMGRGSEFELRRQACGRTRAPPPPPLRSGC GSEFELRRQASGLVPRGS KLAAALEHHHHHH",
    "pET-16 and pET-19": "MGHHHHHHHHHHSSGHIEGRHMLEDP MGHHHHHHHHHHSSGHIDDDDKHMLEDP",
    "pET-30 and pET-32": "MHHHHHHSSGLVPRGSGMKETAAAKFERQHMDSPDLGTDDDDKAMADIGSEF",
    "pQE": "MRGSHHHHHHGSACELGTPGRPAAKLN MRGSHHHHHHGIHMASMTGGQQMGRDLYDDDDKDRWGSELE RSHHHHHH",
    "pRSET and pTrcHis": "MRGSHHHHHHGMASMTGGQQMGRDLYDDDDKDPSSRSAAGTMEF MGGSHHHHHHGMASMTGG",
    "pMCSG and pNIC": "MHHHHHHSSGVDLGTENLYFQSNAM MHHHHHHSSGRENLYFQGHM AENLYFQSHHHHHHDYKDDDDK ENLYFQSM",
    "pFastBac and pProEX": "MSYYHHHHHHDYDIPTTENLYFQGAMDPEF MSYYHHHHHHLESTSLYKKAGSAAAPFT",
    "Other His tags": "MGSDKIHHHHHHENLYFQGM MAHHHHHHMGTLEAQTQGPGSM MAHHHHHHSSGLEVLFQGP MGSSHHHHHHSQDPNSSS "
    "MKHHHHHHPMSDYDIPTTENLYFQGAM MAHHHHHHVDDDDKM EGHHHHHH MGHHHHHHSHM GSHHHHHH VEHHHHHH",
    "Protease sites and what they leave": "SDLVPRGSPEFPG SDLEVLFQGPLGSPEFPG NNNNNNNNNNLGIEGRISEF",
    "FLAG": "MDYKDHDGDYKDHDIDYKDDDDKGS MDYKDDDDKG",
    "Strep": "MASWSHPQFEKGA MSAWSHPQFEKGGGSGGGSGGSAWSHPQFEKG MDEKTTGWRGGHVVEGLAGELEQLRARLEHHPQGQREP",
    "Epitopes": "MYPYDVPDYAGYPYDVPDYAS MEQKLISEEDLNSAVDHHHHHH GKPIPNPLLGLDSTRTGHHHHHH YTDIEMNRLGK QPELAPEDPED "
    "GAPVPYPDPLEPR TETSQVAPA SRLEEELRRRLTE EYMPME GVAMPGAEDDVV SLAELLNAGLGGS",
    "Binding and ligation": "MSGLNDIFEAQKIEWHEG AHIVMVDAYKPTK VPTIVMVDAYKRYK KRRWKKNFIAVSAANRFKKISSSGAL "
    "VSGWRLFKKIS DSLEFIASKLA FLNCCPGCCMEP",
    "Leaders": "MKYLLPTAAAGLLLLAAQPAMAMD MKKTAIAIAVALAGFATVAQA METDTLLLWVLLLWVPGSTGD MGWSCIILFLVATATGVHS "
    "MKFLVNVALVFMVVYISYIYA MDAMKRGLCCVLLLCGAVFVSP MLLVNQSHQGFNKEHTSKMVSAIVLYVLLAAAAHSAFA "
    "MKTIIALSYIFCLVFA MYRMQLLSCIALSLALVTNS MPMGSLQPLATLYLLGMLVASVLA MGILPSPGMPALLSLVSLLSVLLMGCVAETG",
    "Self-cleaving peptides": "GSGATNFSLLKQAGDVEENPGP GSGEGRGSLLTCGDVEENPGP",
    "Linkers": "GGGGSGGGGS GSTSGSGKPGSGEGSTKG SGSETPGTSESATPES",
}


def _words(letters: NDArray[np.uint8]) -> NDArray[Any]:
    """A number for each word, those that hang over either end included."""
    return np.convolve(letters & np.int64(31), 32 ** np.arange(_WORD))


@cache
def _tag_words() -> NDArray[Any]:
    tags = [np.frombuffer(tag.encode(), np.uint8) for group in _TAGS.values() for tag in group.split()]
    return np.unique(np.concatenate([_words(tag)[_WORD - 1 : len(tag)] for tag in tags]))


def in_tags(letters: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """For each residue, whether it is part of a word of a known tag."""
    words, known = _words(letters), _tag_words()
    is_known = known.take(known.searchsorted(words), mode="clip") == words
    return np.convolve(is_known, np.ones(_WORD, bool), "valid")


def in_silent_ends(codes: NDArray[np.int8]) -> NDArray[np.bool_]:
    """For each residue, whether it lies in a short end to which the model gives little weight, as to a leader."""
    is_silent = np.zeros(len(codes), bool)
    reach = min(_LONGEST_END, len(codes) // 3)
    for step in (1, -1):
        end = codes[::step][: reach + _END_WORD].astype(np.float32)
        quietness = np.cumsum(_SILENT_NORM - np.sqrt(np.einsum("ij,ij->i", end, end)))
        if (length := quietness.argmax() + 1) <= reach and quietness.max() > _SILENT_NORM * _END_WORD / 2:
            is_silent[::step][:length] = True
    return is_silent
