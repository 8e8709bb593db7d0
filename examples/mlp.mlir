sdy.mesh @mesh = <["data"=2, "model"=4]>
func.func @main(
    %x: tensor<16x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"data"}, {}]>},
    %up: tensor<8x32xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"model"}]>},
    %down: tensor<32x8xf32>) -> tensor<16x8xf32> {
  %0 = stablehlo.dot %x, %up : (tensor<16x8xf32>, tensor<8x32xf32>) -> tensor<16x32xf32>
  %1 = stablehlo.dot %0, %down : (tensor<16x32xf32>, tensor<32x8xf32>) -> tensor<16x8xf32>
  return %1 : tensor<16x8xf32>
}
