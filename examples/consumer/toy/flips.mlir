func.func @thrice(%x: tensor<4xi8>) -> tensor<4xi8> {
  %once = toy.flip %x : tensor<4xi8>
  %twice = toy.flip %once : tensor<4xi8>
  %thrice = toy.flip %twice : tensor<4xi8>
  return %thrice : tensor<4xi8>
}
