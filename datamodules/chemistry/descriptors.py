"""RDKit's descriptors and count fingerprints of some molecules."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from datamodules.chemistry.codes import Graphs, decode

_COUNTS_AND_SUMS = """
MolWt HeavyAtomMolWt ExactMolWt NumValenceElectrons NumRadicalElectrons MolLogP MolMR TPSA LabuteASA
MaxPartialCharge MinPartialCharge MaxAbsPartialCharge MinAbsPartialCharge FpDensityMorgan1
FpDensityMorgan2 FpDensityMorgan3 Chi0 Chi0n Chi0v Chi1 Chi1n Chi1v HallKierAlpha Kappa1
FractionCSP3 HeavyAtomCount NHOHCount NOCount NumAliphaticCarbocycles NumAliphaticHeterocycles
NumAliphaticRings NumAmideBonds NumAromaticCarbocycles NumAromaticHeterocycles NumAromaticRings
NumAtomStereoCenters NumBridgeheadAtoms NumHAcceptors NumHDonors NumHeteroatoms NumHeterocycles
NumRotatableBonds NumSaturatedCarbocycles NumSaturatedHeterocycles NumSaturatedRings NumSpiroAtoms
RingCount
"""
_FRAGMENTS = """
Al_COO Al_OH Al_OH_noTert ArN Ar_COO Ar_N Ar_NH Ar_OH COO COO2 C_O C_O_noCOO C_S HOCCN Imine NH0 NH1
NH2 N_O Ndealkylation1 Ndealkylation2 Nhpyrrole SH aldehyde alkyl_carbamate alkyl_halide
allylic_oxid amide amidine aniline aryl_methyl azide azo barbitur benzene benzodiazepine bicyclic
diazo dihydropyridine epoxide ester ether furan guanido halogen hdrzine hdrzone imidazole imide
isocyan isothiocyan ketone ketone_Topliss lactam lactone methoxy morpholine nitrile nitro nitro_arom
nitro_arom_nonortho nitroso oxazole oxime para_hydroxylation phenol phenol_noOrthoHbond phos_acid
phos_ester piperdine piperzine priamide prisulfonamd pyridine quatN sulfide sulfonamd sulfone
term_acetylene tetrazole thiazole thiocyan thiophene unbrch_alkane urea
"""


def _numbered(name: str, count: int) -> list[str]:
    return [f"{name}{number + 1}" for number in range(count)]


_QUICK = (
    *_COUNTS_AND_SUMS.split(),
    *_numbered("PEOE_VSA", 14),
    *_numbered("SMR_VSA", 10),
    *_numbered("SlogP_VSA", 12),
    *(f"fr_{name}" for name in _FRAGMENTS.split()),
)
# These search paths or distances, in up to cubic time.
_SLOW = (
    *("SPS", "Chi2n", "Chi2v", "Chi3n", "Chi3v", "Chi4n", "Chi4v", "Kappa2", "Kappa3", "Phi"),
    *_numbered("EState_VSA", 11),
    *_numbered("VSA_EState", 10),
)
_EXTREMES = ("MaxEStateIndex", "MinEStateIndex", "MaxAbsEStateIndex", "MinAbsEStateIndex")
NAMES = (*_QUICK, *_SLOW, *_EXTREMES)
"""Stored models depend on this order, so it never changes."""
_MOST_ATOMS, _MOST_NEIGHBOURS = 200, 12  # for the slow ones


def describe(graphs: Graphs) -> np.ndarray:
    """Return [G, K] float32, with NaN for what fails, is not finite, or would take too long."""
    from rdkit import rdBase
    from rdkit.Chem import Descriptors, EState

    quick, slow = ([getattr(Descriptors, name) for name in names] for names in (_QUICK, _SLOW))
    ptr = graphs["ptr"]
    degrees = np.bincount(graphs["edge_index"].ravel(), minlength=ptr[-1])
    values = np.full((len(ptr) - 1, len(NAMES)), np.nan)
    with rdBase.BlockLogs(), np.errstate(all="ignore"):
        for row, molecule in enumerate(decode(graphs)):
            if molecule is None:
                continue
            own = degrees[ptr[row] : ptr[row + 1]]
            small = len(own) <= _MOST_ATOMS and own.max() <= _MOST_NEIGHBOURS
            found = [_value(function, molecule) for function in (quick + slow if small else quick)]
            if small:
                with suppress(Exception):  # RDKit's own four would each work the states out
                    states = EState.EStateIndices(molecule)
                    found += [states.max(), states.min(), abs(states).max(), abs(states).min()]
            values[row, : len(found)] = found
        rounded = values.astype(np.float32)
    return np.where(np.isfinite(rounded), rounded, np.nan)


def _value(function: Callable[[Any], float], molecule: Any) -> float:
    try:
        return function(molecule)
    except Exception:  # RDKit raises many kinds
        return math.nan


def count_substructures(graphs: Graphs, radius: int, size: int) -> np.ndarray:
    """Return [G, size] uint8: Morgan counts, up to 255, and zeros for what is not a molecule."""
    from rdkit import rdBase
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    generator = GetMorganGenerator(radius=radius, fpSize=size)
    counts = np.zeros((len(graphs["ptr"]) - 1, size), np.uint8)
    with rdBase.BlockLogs():
        for row, molecule in enumerate(decode(graphs)):
            if molecule is not None:
                counts[row] = generator.GetCountFingerprintAsNumPy(molecule).clip(max=255)
    return counts
