"""Common values of the `accelerator_type` option.

It selects the nodes whose label "ray.io/accelerator-type" has that value. Tenure does not detect
accelerators, so set the label with `tenure start --labels`.
"""

AMD_INSTINCT_MI300x = "AMD-Instinct-MI300X-OAM"
AWS_NEURON_CORE = "aws-neuron-core"
NVIDIA_A100 = "A100"
NVIDIA_B200 = "B200"
NVIDIA_H100 = "H100"
NVIDIA_H200 = "H200"
NVIDIA_L4 = "L4"
NVIDIA_L40S = "L40S"
NVIDIA_TESLA_A10G = "A10G"
NVIDIA_TESLA_T4 = "T4"
NVIDIA_TESLA_V100 = "V100"
