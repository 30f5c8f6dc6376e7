"""Under `no_grad`, PyTorch's transformer layers call fused ops that have no ONNX form. These are their usual paths."""

from typing import Any

from torch.nn import functional

_PADDING_MASK = 1  # as `mask_type`; any other mask is [batch, heads, queries, keys]


def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    x = query.transpose(1, 0)  # the fused op is taken only where query, key and value are one tensor
    is_padding = mask_type == _PADDING_MASK
    output, weights = functional.multi_head_attention_forward(
        *(x, x, x, width, heads, qkv_weight, qkv_bias, None, None, False, 0.0, out_weight, out_bias),
        training=False,
        key_padding_mask=mask if is_padding else None,
        attn_mask=None if is_padding or mask is None else mask.flatten(0, 1),
        need_weights=need_weights,
        average_attn_weights=average_weights,
    )
    return output.transpose(1, 0), weights


def encoder_layer(x: Any, *arguments: Any) -> Any:
    attention, (is_gelu, is_norm_first, epsilon) = arguments[:6], arguments[6:9]
    first_norm, second_norm, up, down = (arguments[start : start + 2] for start in (9, 11, 13, 15))
    mask, mask_type = arguments[17:]

    def attend(x: Any) -> Any:
        return multi_head_attention(x, x, x, *attention, mask, False, True, mask_type)[0]  # type: ignore[call-arg]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if is_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *up)), *down)

    for block, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if is_norm_first:
            x = x + block(functional.layer_norm(x, norm[0].shape, *norm, epsilon))
        else:
            x = functional.layer_norm(x + block(x), norm[0].shape, *norm, epsilon)
    return x


USUAL_PATHS = {"_native_multi_head_attention": multi_head_attention, "_transformer_encoder_layer_fwd": encoder_layer}
