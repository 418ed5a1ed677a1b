"""The models. Listing one in ``MODELS`` gives it its command, its flags, saving and the shared tests."""

from fastgcl.models.base import Recommender
from fastgcl.models.graph_recommender import GraphRecommender
from fastgcl.models.lightgcn import MF, LightGCN
from fastgcl.models.mixgcf import MixGCF
from fastgcl.models.ngcf import NGCF
from fastgcl.models.samplers import Sampler
from fastgcl.models.simgcl import SimGCL
from fastgcl.models.social import GDMSR, MHCN, DiffNetPP, SocialLightGCN
from fastgcl.models.xsimgcl import XSimGCL

MODELS: dict[str, type[Recommender]] = {
    model.__name__.lower(): model
    for model in (MF, LightGCN, SimGCL, XSimGCL, NGCF, MixGCF, GDMSR, SocialLightGCN, DiffNetPP, MHCN)
}

__all__ = [
    "GDMSR",
    "MF",
    "MHCN",
    "MODELS",
    "NGCF",
    "DiffNetPP",
    "GraphRecommender",
    "LightGCN",
    "MixGCF",
    "Recommender",
    "Sampler",
    "SimGCL",
    "SocialLightGCN",
    "XSimGCL",
]
