"""The script that test_clients.py runs in an environment with the KServe and Triton clients."""

import asyncio
import sys

import kserve
import numpy as np
import tritonclient.http as triton
from tritonclient.utils import np_to_triton_dtype

url, arrays = sys.argv[1], dict(np.load(sys.argv[2]))
expected = arrays.pop("expected")


def infer_with_triton(binary):
    client = triton.InferenceServerClient(url.removeprefix("http://"), network_timeout=120)
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("unet", "7")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    inputs = []
    for tensor in client.get_model_metadata("unet")["inputs"]:
        array = arrays[tensor["name"]]
        inputs.append(
            triton.InferInput(tensor["name"], array.shape, np_to_triton_dtype(array.dtype))
        )
        inputs[-1].set_data_from_numpy(array, binary_data=binary)
    outputs = None if binary else [triton.InferRequestedOutput("mask", binary_data=False)]
    result = client.infer("unet", inputs, "7", outputs, parameters={"synthetic": True})
    return result.get_response()["model_version"], result.as_numpy("mask")


async def infer_with_kserve(binary):
    async with kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2", timeout=120)) as client:
        assert await client.is_server_live(url)
        assert await client.is_server_ready(url)
        assert await client.is_model_ready(url, "unet")
        inputs = []
        for name, array in arrays.items():
            inputs.append(
                kserve.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
            )
            inputs[-1].set_data_from_numpy(array, binary_data=binary)
        parameters = {"synthetic": True, "binary_data_output": binary}
        request = kserve.InferRequest("unet", inputs, parameters=parameters)
        response = await client.infer(url, request, model_name="unet")
    return response.parameters["version"], response.get_output_by_name("mask").as_numpy()


for binary in (True, False):
    for name, (version, mask) in {
        "triton": infer_with_triton(binary),
        "kserve": asyncio.run(infer_with_kserve(binary)),
    }.items():
        print(name, "binary" if binary else "json", version, np.array_equal(mask, expected))
