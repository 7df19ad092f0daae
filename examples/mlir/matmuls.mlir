// Two matrix products, of which the first feeds the second.
!matrix = tensor<128x128xf32>
func.func @main(%a: !matrix, %b: !matrix, %c: !matrix, %start: !matrix) -> !matrix {
  %ab = linalg.matmul ins(%a, %b : !matrix, !matrix) outs(%start : !matrix) -> !matrix
  %abc = linalg.matmul ins(%ab, %c : !matrix, !matrix) outs(%start : !matrix) -> !matrix
  return %abc : !matrix
}
