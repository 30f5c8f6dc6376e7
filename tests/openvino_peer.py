def folded_by_openvino(node):
    """The value of a node with constant inputs, from OpenVINO's reference code and not from a device plugin."""
    from openvino import Model
    from openvino.passes import ConstantFolding, Manager

    model, manager = Model([node], []), Manager()
    manager.register_pass(ConstantFolding())
    manager.run_passes(model)
    return model.get_results()[0].input_value(0).get_node().get_data().copy()
