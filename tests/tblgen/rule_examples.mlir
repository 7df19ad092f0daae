// Programs for the rules whose ops are too particular about their operands to be drawn at random.

func.func @reshapes(%x: tensor<2x6xi8>) -> (tensor<2x6xi8>, tensor<4x3xi8>) {
  %same = tosa.const_shape {values = dense<[2, 6]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %flat = tosa.const_shape {values = dense<12> : tensor<1xindex>} : () -> !tosa.shape<1>
  %other = tosa.const_shape {values = dense<[-1, 3]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %0 = tosa.reshape %x, %same : (tensor<2x6xi8>, !tosa.shape<2>) -> tensor<2x6xi8>
  %1 = tosa.reshape %x, %flat : (tensor<2x6xi8>, !tosa.shape<1>) -> tensor<12xi8>
  %2 = tosa.reshape %1, %other : (tensor<12xi8>, !tosa.shape<2>) -> tensor<4x3xi8>
  return %0, %2 : tensor<2x6xi8>, tensor<4x3xi8>
}

func.func @clamps(%x: tensor<32xi8>) -> (tensor<32xi8>, tensor<32xi8>) {
  %0 = tosa.clamp %x {min_val = -128 : i8, max_val = 127 : i8} : (tensor<32xi8>) -> tensor<32xi8>
  %1 = tosa.clamp %x {min_val = -127 : i8, max_val = 127 : i8} : (tensor<32xi8>) -> tensor<32xi8>
  return %0, %1 : tensor<32xi8>, tensor<32xi8>
}

func.func @rescales(%x: tensor<4x6xi8>) -> (tensor<4x1xi32>, tensor<4x6xi8>) {
  %one = "tosa.const"() {values = dense<1073741824> : tensor<1xi32>} : () -> tensor<1xi32>
  %less = "tosa.const"() {values = dense<700000000> : tensor<1xi32>} : () -> tensor<1xi32>
  %shift = "tosa.const"() {values = dense<30> : tensor<1xi8>} : () -> tensor<1xi8>
  %five = "tosa.const"() {values = dense<5> : tensor<1xi8>} : () -> tensor<1xi8>
  %zero = "tosa.const"() {values = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %wide = tosa.rescale %x, %one, %shift, %five, %zero
      {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = false, input_unsigned = false, output_unsigned = false}
      : (tensor<4x6xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi32>) -> tensor<4x6xi32>
  %peaks = tosa.reduce_max %wide {axis = 1 : i32} : (tensor<4x6xi32>) -> tensor<4x1xi32>
  %inexact = tosa.rescale %x, %less, %shift, %five, %five
      {scale32 = true, rounding_mode = INEXACT_ROUND, per_channel = false, input_unsigned = false, output_unsigned = false}
      : (tensor<4x6xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<4x6xi8>
  return %peaks, %inexact : tensor<4x1xi32>, tensor<4x6xi8>
}

func.func @padded(%x: tensor<1x4x4x2xf32>) -> (tensor<1x5x6x2xf32>, tensor<1x2x3x2xf32>) {
  %w = "tfl.pseudo_const"() {value = dense<[[[[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0], [7.0, 8.0]]]]> : tensor<1x2x2x2xf32>} : () -> tensor<1x2x2x2xf32>
  %v = "tfl.pseudo_const"() {value = dense<[[[[1.0, 2.0], [3.0, 4.0]]], [[[5.0, 6.0], [7.0, 8.0]]]]> : tensor<2x1x2x2xf32>} : () -> tensor<2x1x2x2xf32>
  %amounts = "tfl.pseudo_const"() {value = dense<[[0, 0], [1, 0], [0, 2], [0, 0]]> : tensor<4x2xi32>} : () -> tensor<4x2xi32>
  %padded = "tfl.pad"(%x, %amounts) : (tensor<1x4x4x2xf32>, tensor<4x2xi32>) -> tensor<1x5x6x2xf32>
  %0 = "tfl.conv_2d"(%padded, %v) {padding = "SAME", stride_h = 1 : i32, stride_w = 1 : i32}
      : (tensor<1x5x6x2xf32>, tensor<2x1x2x2xf32>) -> tensor<1x5x6x2xf32>
  %1 = "tfl.depthwise_conv_2d"(%padded, %w) {padding = "VALID", stride_h = 2 : i32, stride_w = 2 : i32}
      : (tensor<1x5x6x2xf32>, tensor<1x2x2x2xf32>) -> tensor<1x2x3x2xf32>
  return %0, %1 : tensor<1x5x6x2xf32>, tensor<1x2x3x2xf32>
}

func.func @concatenation(%x: tensor<2x3xi8>, %y: tensor<2x1xi8>) -> tensor<2x4xi8> {
  %axis = "tf.Const"() {value = dense<-1> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.ConcatV2"(%x, %y, %axis) : (tensor<2x3xi8>, tensor<2x1xi8>, tensor<i32>) -> tensor<2x4xi8>
  return %0 : tensor<2x4xi8>
}

func.func @control_flow(%choice: tensor<i1>, %x: tensor<i8>, %y: tensor<i8>) -> tensor<i8> {
  %one = "tf.Const"() {value = dense<1> : tensor<i8>} : () -> tensor<i8>
  %start = "tf.IfRegion"(%choice) ({
    "tf.Yield"(%x) : (tensor<i8>) -> ()
  }, {
    "tf.Yield"(%one) : (tensor<i8>) -> ()
  }) {is_stateless = true} : (tensor<i1>) -> tensor<i8>
  %last:2 = "tf.WhileRegion"(%start, %x) ({
  ^bb0(%i: tensor<i8>, %sum: tensor<i8>):
    %more = "tf.Less"(%i, %y) : (tensor<i8>, tensor<i8>) -> tensor<i1>
    "tf.Yield"(%more) : (tensor<i1>) -> ()
  }, {
  ^bb0(%i: tensor<i8>, %sum: tensor<i8>):
    %next = "tf.AddV2"(%i, %one) : (tensor<i8>, tensor<i8>) -> tensor<i8>
    %total = "tf.AddV2"(%sum, %i) : (tensor<i8>, tensor<i8>) -> tensor<i8>
    "tf.Yield"(%next, %total) : (tensor<i8>, tensor<i8>) -> ()
  }) {is_stateless = true} : (tensor<i8>, tensor<i8>) -> (tensor<i8>, tensor<i8>)
  return %last#1 : tensor<i8>
}
