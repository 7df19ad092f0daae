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

func.func @offsets(%x: tensor<3xi32>) -> (tensor<3xi32>, tensor<3xi32>, tensor<3xi32>, tensor<3xi32>) {
  %a = mhlo.constant dense<[1, -7, 2147483647]> : tensor<3xi32>
  %b = mhlo.constant dense<[-1, 7, -2147483647]> : tensor<3xi32>
  %0 = mhlo.add %a, %x : tensor<3xi32>
  %1 = mhlo.add %0, %a : tensor<3xi32>
  %2 = mhlo.add %b, %1 : tensor<3xi32>
  %3 = mhlo.subtract %2, %a : tensor<3xi32>
  %4 = mhlo.subtract %3, %a : tensor<3xi32>
  %5 = mhlo.subtract %4, %b : tensor<3xi32>
  %6 = mhlo.add %5, %b : tensor<3xi32>
  %7 = mhlo.subtract %6, %b : tensor<3xi32>
  %8 = mhlo.add %7, %a : tensor<3xi32>
  return %2, %4, %6, %8 : tensor<3xi32>, tensor<3xi32>, tensor<3xi32>, tensor<3xi32>
}

func.func @weights_first(%x: tensor<2x3x4x5xi32>) -> tensor<3x2x2x5xi32> {
  %w = mhlo.constant dense<[[[1, 2, 3, 4], [5, 6, 7, 8]], [[9, 1, 2, 3], [4, 5, 6, 7]], [[8, 9, 1, 2], [3, 4, 5, 6]]]> : tensor<3x2x4xi32>
  %0 = "mhlo.dot_general"(%w, %x) {dot_dimension_numbers = #mhlo.dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [1], lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [2]>}
      : (tensor<3x2x4xi32>, tensor<2x3x4x5xi32>) -> tensor<3x2x2x5xi32>
  return %0 : tensor<3x2x2x5xi32>
}

func.func @axes(%x: tensor<2x2x2xi8>) -> tensor<2x2x2x2xi8> {
  %0 = "mhlo.transpose"(%x) {permutation = dense<[0, 1, 2]> : tensor<3xi64>} : (tensor<2x2x2xi8>) -> tensor<2x2x2xi8>
  %1 = "mhlo.transpose"(%0) {permutation = dense<[1, 0, 2]> : tensor<3xi64>} : (tensor<2x2x2xi8>) -> tensor<2x2x2xi8>
  %2 = "mhlo.transpose"(%1) {permutation = dense<[1, 2, 0]> : tensor<3xi64>} : (tensor<2x2x2xi8>) -> tensor<2x2x2xi8>
  %3 = "mhlo.broadcast_in_dim"(%2) {broadcast_dimensions = dense<[0, 2, 1]> : tensor<3xi64>} : (tensor<2x2x2xi8>) -> tensor<2x2x2xi8>
  %4 = "mhlo.broadcast_in_dim"(%3) {broadcast_dimensions = dense<[0, 1, 3]> : tensor<3xi64>} : (tensor<2x2x2xi8>) -> tensor<2x2x2x2xi8>
  %5 = "mhlo.transpose"(%4) {permutation = dense<[1, 2, 3, 0]> : tensor<4xi64>} : (tensor<2x2x2x2xi8>) -> tensor<2x2x2x2xi8>
  %6 = "mhlo.broadcast_in_dim"(%5) {broadcast_dimensions = dense<[0, 1, 2, 3]> : tensor<4xi64>} : (tensor<2x2x2x2xi8>) -> tensor<2x2x2x2xi8>
  return %6 : tensor<2x2x2x2xi8>
}

func.func @dilated(%x: tensor<1x5x6x1xf32>) -> (tensor<1x4x6x1xf32>, tensor<1x4x6x1xf32>) {
  %w = "tfl.pseudo_const"() {value = dense<[[[[1.0], [2.0]], [[3.0], [4.0]]]]> : tensor<1x2x2x1xf32>} : () -> tensor<1x2x2x1xf32>
  %block = "tfl.pseudo_const"() {value = dense<[2, 3]> : tensor<2xi32>} : () -> tensor<2xi32>
  %pads = "tfl.pseudo_const"() {value = dense<[[1, 0], [1, 2]]> : tensor<2x2xi32>} : () -> tensor<2x2xi32>
  %crops = "tfl.pseudo_const"() {value = dense<0> : tensor<2x2xi32>} : () -> tensor<2x2xi32>
  %spread = "tfl.space_to_batch_nd"(%x, %block, %pads) : (tensor<1x5x6x1xf32>, tensor<2xi32>, tensor<2x2xi32>) -> tensor<6x3x3x1xf32>
  %0 = "tfl.conv_2d"(%spread, %w) {padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32}
      : (tensor<6x3x3x1xf32>, tensor<1x2x2x1xf32>) -> tensor<6x2x2x1xf32>
  %1 = "tfl.batch_to_space_nd"(%0, %block, %crops) : (tensor<6x2x2x1xf32>, tensor<2xi32>, tensor<2x2xi32>) -> tensor<1x4x6x1xf32>
  %2 = "tfl.depthwise_conv_2d"(%spread, %w) {padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32}
      : (tensor<6x3x3x1xf32>, tensor<1x2x2x1xf32>) -> tensor<6x2x2x1xf32>
  %3 = "tfl.batch_to_space_nd"(%2, %block, %crops) : (tensor<6x2x2x1xf32>, tensor<2xi32>, tensor<2x2xi32>) -> tensor<1x4x6x1xf32>
  return %1, %3 : tensor<1x4x6x1xf32>, tensor<1x4x6x1xf32>
}

func.func @dilated_sequence(%x: tensor<1x6x1xf32>) -> (tensor<1x5x1xf32>, tensor<1x5x1xf32>) {
  %w = "tfl.pseudo_const"() {value = dense<[[[[1.0], [2.0]]]]> : tensor<1x1x2x1xf32>} : () -> tensor<1x1x2x1xf32>
  %block = "tfl.pseudo_const"() {value = dense<3> : tensor<1xi32>} : () -> tensor<1xi32>
  %pads = "tfl.pseudo_const"() {value = dense<[[1, 2]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %crops = "tfl.pseudo_const"() {value = dense<[[0, 1]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %four = "tfl.pseudo_const"() {value = dense<[3, 1, 3, 1]> : tensor<4xi32>} : () -> tensor<4xi32>
  %three = "tfl.pseudo_const"() {value = dense<[3, 2, 1]> : tensor<3xi32>} : () -> tensor<3xi32>
  %spread = "tfl.space_to_batch_nd"(%x, %block, %pads) : (tensor<1x6x1xf32>, tensor<1xi32>, tensor<1x2xi32>) -> tensor<3x3x1xf32>
  %image = "tfl.reshape"(%spread, %four) : (tensor<3x3x1xf32>, tensor<4xi32>) -> tensor<3x1x3x1xf32>
  %0 = "tfl.conv_2d"(%image, %w) {padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32}
      : (tensor<3x1x3x1xf32>, tensor<1x1x2x1xf32>) -> tensor<3x1x2x1xf32>
  %1 = "tfl.reshape"(%0, %three) : (tensor<3x1x2x1xf32>, tensor<3xi32>) -> tensor<3x2x1xf32>
  %2 = "tfl.batch_to_space_nd"(%1, %block, %crops) : (tensor<3x2x1xf32>, tensor<1xi32>, tensor<1x2xi32>) -> tensor<1x5x1xf32>
  %3 = "tfl.depthwise_conv_2d"(%image, %w) {padding = "VALID", stride_h = 1 : i32, stride_w = 1 : i32}
      : (tensor<3x1x3x1xf32>, tensor<1x1x2x1xf32>) -> tensor<3x1x2x1xf32>
  %4 = "tfl.reshape"(%3, %three) : (tensor<3x1x2x1xf32>, tensor<3xi32>) -> tensor<3x2x1xf32>
  %5 = "tfl.batch_to_space_nd"(%4, %block, %crops) : (tensor<3x2x1xf32>, tensor<1xi32>, tensor<1x2xi32>) -> tensor<1x5x1xf32>
  return %2, %5 : tensor<1x5x1xf32>, tensor<1x5x1xf32>
}

func.func @attention(%q: tensor<2x3x4xf32>, %k: tensor<2x4x5xf32>, %v: tensor<2x5x4xf32>) -> (tensor<2x3x4xf32>, tensor<2x3x4xf32>) {
  %half = mhlo.constant dense<0.5> : tensor<2x4x5xf32>
  %least = mhlo.constant dense<0xFF800000> : tensor<f32>
  %zero = mhlo.constant dense<0.0> : tensor<f32>
  %zeros = mhlo.constant dense<0.0> : tensor<2x3x5xf32>
  %keys = mhlo.multiply %k, %half : tensor<2x4x5xf32>
  %scores = "mhlo.dot_general"(%q, %keys) {dot_dimension_numbers = #mhlo.dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1]>}
      : (tensor<2x3x4xf32>, tensor<2x4x5xf32>) -> tensor<2x3x5xf32>
  %peak = mhlo.reduce(%scores init: %least) applies mhlo.maximum across dimensions = [2] : (tensor<2x3x5xf32>, tensor<f32>) -> tensor<2x3xf32>
  %peaks = "mhlo.broadcast_in_dim"(%peak) {broadcast_dimensions = dense<[0, 1]> : tensor<2xi64>} : (tensor<2x3xf32>) -> tensor<2x3x5xf32>
  %shifted = mhlo.subtract %scores, %peaks : tensor<2x3x5xf32>
  %powers = mhlo.exponential %shifted : tensor<2x3x5xf32>
  %total = mhlo.reduce(%powers init: %zero) applies mhlo.add across dimensions = [2] : (tensor<2x3x5xf32>, tensor<f32>) -> tensor<2x3xf32>
  %totals = "mhlo.broadcast_in_dim"(%total) {broadcast_dimensions = dense<[0, 1]> : tensor<2xi64>} : (tensor<2x3xf32>) -> tensor<2x3x5xf32>
  %plain = mhlo.divide %powers, %totals : tensor<2x3x5xf32>
  %again = mhlo.divide %powers, %totals : tensor<2x3x5xf32>
  %is_nan = mhlo.compare NE, %again, %again : (tensor<2x3x5xf32>, tensor<2x3x5xf32>) -> tensor<2x3x5xi1>
  %guarded = mhlo.select %is_nan, %zeros, %again : tensor<2x3x5xi1>, tensor<2x3x5xf32>
  %0 = "mhlo.dot_general"(%plain, %v) {dot_dimension_numbers = #mhlo.dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1]>}
      : (tensor<2x3x5xf32>, tensor<2x5x4xf32>) -> tensor<2x3x4xf32>
  %1 = "mhlo.dot_general"(%guarded, %v) {dot_dimension_numbers = #mhlo.dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1]>}
      : (tensor<2x3x5xf32>, tensor<2x5x4xf32>) -> tensor<2x3x4xf32>
  return %0, %1 : tensor<2x3x4xf32>, tensor<2x3x4xf32>
}

func.func @reciprocals(%q: tensor<3x4xf32>, %k: tensor<4x5xf32>) -> (tensor<3x5xf32>, tensor<3x5xf32>) {
  %three = mhlo.constant dense<3.0> : tensor<3x5xf32>
  %least = mhlo.constant dense<0xFF800000> : tensor<f32>
  %x = "mhlo.dot_general"(%q, %k) {dot_dimension_numbers = #mhlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>}
      : (tensor<3x4xf32>, tensor<4x5xf32>) -> tensor<3x5xf32>
  %scores = mhlo.divide %x, %three : tensor<3x5xf32>
  %peak = mhlo.reduce(%scores init: %least) applies mhlo.maximum across dimensions = [1] : (tensor<3x5xf32>, tensor<f32>) -> tensor<3xf32>
  %peaks = "mhlo.broadcast_in_dim"(%peak) {broadcast_dimensions = dense<0> : tensor<1xi64>} : (tensor<3xf32>) -> tensor<3x5xf32>
  %shifted = mhlo.subtract %scores, %peaks : tensor<3x5xf32>
  %0 = mhlo.exponential %shifted : tensor<3x5xf32>
  %third = mhlo.divide %x, %three : tensor<3x5xf32>
  %1 = mhlo.erf %third : tensor<3x5xf32>
  return %0, %1 : tensor<3x5xf32>, tensor<3x5xf32>
}

func.func @heads(%x: tensor<2x3x8xf32>) -> tensor<2x3x4x2xf32> {
  %half = mhlo.constant dense<0.5> : tensor<2x3x2x4xf32>
  %sum = mhlo.add %x, %x : tensor<2x3x8xf32>
  %heads = mhlo.reshape %sum : (tensor<2x3x8xf32>) -> tensor<2x3x2x4xf32>
  %scaled = mhlo.multiply %heads, %half : tensor<2x3x2x4xf32>
  %merged = mhlo.reshape %scaled : (tensor<2x3x2x4xf32>) -> tensor<6x2x4xf32>
  %turned = "mhlo.transpose"(%merged) {permutation = dense<[0, 2, 1]> : tensor<3xi64>} : (tensor<6x2x4xf32>) -> tensor<6x4x2xf32>
  %0 = mhlo.reshape %turned : (tensor<6x4x2xf32>) -> tensor<2x3x4x2xf32>
  return %0 : tensor<2x3x4x2xf32>
}

func.func @lone_kernels(%q: tensor<3x3x!quant.uniform<i8:f32, 0.5:3>>, %at: tensor<2xi32>) -> (tensor<3x3xf32>, tensor<3xf32>, tensor<2x3xf32>, tensor<3x2xf32>) {
  %zero = mhlo.constant dense<0.0> : tensor<f32>
  %x = quant.dcast %q : tensor<3x3x!quant.uniform<i8:f32, 0.5:3>> to tensor<3x3xf32>
  %0 = mhlo.maximum %x, %x : tensor<3x3xf32>
  %1 = mhlo.minimum %x, %0 : tensor<3x3xf32>
  %2 = mhlo.clamp %1, %x, %0 : tensor<3x3xf32>
  %3 = mhlo.multiply %x, %2 : tensor<3x3xf32>
  %4 = mhlo.subtract %x, %3 : tensor<3x3xf32>
  %5 = "mhlo.transpose"(%4) {permutation = dense<[1, 0]> : tensor<2xi64>} : (tensor<3x3xf32>) -> tensor<3x3xf32>
  %6 = "mhlo.broadcast_in_dim"(%5) {broadcast_dimensions = dense<[1, 2]> : tensor<2xi64>} : (tensor<3x3xf32>) -> tensor<1x3x3xf32>
  %7 = mhlo.reshape %6 : (tensor<1x3x3xf32>) -> tensor<3x3xf32>
  %8 = "mhlo.reverse"(%7) {dimensions = dense<0> : tensor<1xi64>} : (tensor<3x3xf32>) -> tensor<3x3xf32>
  %9 = "mhlo.concatenate"(%8, %x) {dimension = 0 : i64} : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<6x3xf32>
  %10 = "mhlo.slice"(%9) {start_indices = dense<[2, 0]> : tensor<2xi64>, limit_indices = dense<[4, 3]> : tensor<2xi64>, strides = dense<1> : tensor<2xi64>}
      : (tensor<6x3xf32>) -> tensor<2x3xf32>
  %11 = "mhlo.pad"(%10, %zero) {edge_padding_low = dense<[1, 0]> : tensor<2xi64>, edge_padding_high = dense<0> : tensor<2xi64>, interior_padding = dense<0> : tensor<2xi64>}
      : (tensor<2x3xf32>, tensor<f32>) -> tensor<3x3xf32>
  %sums = mhlo.reduce(%x init: %zero) applies mhlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %rows = "mhlo.gather"(%x, %at) {dimension_numbers = #mhlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = dense<[1, 3]> : tensor<2xi64>}
      : (tensor<3x3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  %pairs = "mhlo.reduce_window"(%x, %zero) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = mhlo.add %a, %b : tensor<f32>
    mhlo.return %c : tensor<f32>
  }) {window_dimensions = dense<[1, 2]> : tensor<2xi64>} : (tensor<3x3xf32>, tensor<f32>) -> tensor<3x2xf32>
  return %11, %sums, %rows, %pairs : tensor<3x3xf32>, tensor<3xf32>, tensor<2x3xf32>, tensor<3x2xf32>
}

// The scales are powers of two, so that the float layers are exact.
func.func @layers(%q: tensor<3x3x!quant.uniform<i8:f32, 0.5:3>>, %w: tensor<3x3x!quant.uniform<i8:f32, 0.25>>) -> (tensor<3x3xf32>, tensor<3x3xf32>, tensor<3x3xf32>, tensor<3x3xf32>, tensor<3x3x!quant.uniform<i8:f32, 0.5:3>>) {
  %x = quant.dcast %q : tensor<3x3x!quant.uniform<i8:f32, 0.5:3>> to tensor<3x3xf32>
  %y = quant.dcast %w : tensor<3x3x!quant.uniform<i8:f32, 0.25>> to tensor<3x3xf32>
  %0 = "mhlo.dot"(%x, %y) : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
  %1 = "mhlo.dot_general"(%x, %y) {dot_dimension_numbers = #mhlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]>} : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
  %2 = mhlo.convolution(%x, %y) dim_numbers = [b, f]x[o, i]->[b, f], window = {} {feature_group_count = 1 : i64, batch_group_count = 1 : i64} : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
  %sums = "mhlo.dot"(%q, %w) : (tensor<3x3x!quant.uniform<i8:f32, 0.5:3>>, tensor<3x3x!quant.uniform<i8:f32, 0.25>>) -> tensor<3x3x!quant.uniform<i32:f32, 0.125>>
  %bias = "mhlo.constant"() {value = dense<-1000> : tensor<3x3xi32>} : () -> tensor<3x3x!quant.uniform<i32:f32, 0.125>>
  %3 = quant.dcast %sums : tensor<3x3x!quant.uniform<i32:f32, 0.125>> to tensor<3x3xf32>
  %4 = quant.dcast %bias : tensor<3x3x!quant.uniform<i32:f32, 0.125>> to tensor<3x3xf32>
  %5 = mhlo.add %4, %3 : tensor<3x3xf32>
  %real = mhlo.constant dense<[[0.25, -0.75, 1.3], [90.0, -90.0, 0.0], [5.0, 6.1, -7.9]]> : tensor<3x3xf32>
  %6 = quant.qcast %real : tensor<3x3xf32> to tensor<3x3x!quant.uniform<i8:f32, 0.5:3>>
  return %0, %1, %2, %5, %6 : tensor<3x3xf32>, tensor<3x3xf32>, tensor<3x3xf32>, tensor<3x3xf32>, tensor<3x3x!quant.uniform<i8:f32, 0.5:3>>
}
