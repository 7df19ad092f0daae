// A use of each core op that `op_samples.py` cannot derive from its spec.

module @named attributes {t.flag} {
  func.func private @declared(i32 {t.a = 1 : i8}, tensor<?xf32>) -> (i32 {t.b}, f32)
  func.func @"a name"(%a: i32, %t: tensor<?xf32>) -> ui32 attributes {t.c = [1, "x"]} {
    %0:2 = call @declared(%a, %t) : (i32, tensor<?xf32>) -> (i32, f32)
    %1 = builtin.unrealized_conversion_cast %0#0 : i32 to ui32
    return %1 : ui32
  }
}

// -----

func.func @arith(%i: i32, %f: f32, %n: index, %c: i1, %v: vector<4xi32>, %m: vector<4xi1>) {
  %0 = arith.constant -1 : i32
  %1 = arith.constant true
  %2 = arith.constant 0xFF800000 : f32
  %3 = arith.constant dense<[[1.5, -0.0], [1.0e-30, 0.1]]> : tensor<2x2xf32>
  %4 = arith.extsi %i : i32 to i48
  %5 = arith.extui %c : i1 to i8
  %6 = arith.trunci %i : i32 to i4
  %7 = arith.extf %f : f32 to f64
  %8 = arith.truncf %f : f32 to bf16
  %9 = arith.sitofp %i : i32 to f16
  %10 = arith.uitofp %v : vector<4xi32> to vector<4xf32>
  %11 = arith.fptosi %f : f32 to i8
  %12 = arith.fptoui %f : f32 to i64
  %13 = arith.index_cast %n : index to i32
  %14 = arith.index_castui %i : i32 to index
  %15 = arith.bitcast %f : f32 to i32
  %16 = arith.cmpi ule, %v, %v : vector<4xi32>
  %17 = arith.cmpf une, %f, %f : f32
  %18 = arith.select %c, %v, %v : vector<4xi32>
  %19 = arith.select %m, %v, %v : vector<4xi1>, vector<4xi32>
  %20 = arith.addi %i, %i overflow<nsw, nuw> : i32
  %21 = arith.mulf %f, %f fastmath<nnan,ninf> {t.note = "x"} : f32
  return
}

// -----

func.func @affine(%n: index) {
  %0 = affine.apply affine_map<(i)[s] -> (i * 2 - s + (i + 1) floordiv 3)>(%n)[%n]
  %1 = affine.min affine_map<(i) -> (4, 10 - i)>(%n)
  %2 = affine.max affine_map<()[s] -> (s mod 5, s ceildiv 2)>()[%n]
  return
}

// -----

func.func @tensor(%t: tensor<?x6xf32>, %u: tensor<*xf32>, %s: tensor<1xindex>, %f: f32, %n: index) {
  %0 = tensor.empty(%n) : tensor<?x2xf32>
  %1 = tensor.extract %t[%n, %n] : tensor<?x6xf32>
  %2 = tensor.insert %f into %t[%n, %n] : tensor<?x6xf32>
  %3 = tensor.from_elements %f, %f : tensor<2xf32>
  %4 = tensor.generate %n {
  ^bb0(%i: index):
    tensor.yield %f : f32
  } : tensor<?xf32>
  %5 = tensor.extract_slice %t[%n, 1] [%n, 2] [1, 2] : tensor<?x6xf32> to tensor<?x2xf32>
  %6 = tensor.insert_slice %3 into %t[%n, 0] [1, 2] [1, 1] : tensor<2xf32> into tensor<?x6xf32>
  %7 = tensor.pad %t low[%n, 1] high[0, 2] {
  ^bb0(%i: index, %j: index):
    tensor.yield %f : f32
  } : tensor<?x6xf32> to tensor<?x9xf32>
  %8 = tensor.dim %t, %n : tensor<?x6xf32>
  %9 = tensor.cast %t : tensor<?x6xf32> to tensor<*xf32>
  %10 = tensor.rank %u : tensor<*xf32>
  %11 = tensor.reshape %u(%s) : (tensor<*xf32>, tensor<1xindex>) -> tensor<?xf32>
  %12 = tensor.collapse_shape %t [[0, 1]] : tensor<?x6xf32> into tensor<?xf32>
  %13 = tensor.expand_shape %t [[0], [1, 2]] output_shape [%n, 2, 3] : tensor<?x6xf32> into tensor<?x2x3xf32>
  return
}

// -----

func.func @memref(%m: memref<?x6xf32>, %u: memref<*xf32>, %s: memref<1xindex>, %bytes: memref<64xi8>, %n: index) {
  %0 = memref.alloc(%n) {alignment = 64} : memref<?x6xf32>
  %1 = memref.alloca() : memref<f32>
  %2 = memref.load %1[] : memref<f32>
  memref.store %2, %m[%n, %n] : memref<?x6xf32>
  memref.copy %m, %0 : memref<?x6xf32> to memref<?x6xf32>
  memref.dealloc %0 : memref<?x6xf32>
  %3 = memref.reinterpret_cast %u to offset: [%n], sizes: [2], strides: [3] : memref<*xf32> to memref<2xf32, strided<[3], offset: ?>>
  %4 = memref.view %bytes[%n][%n] : memref<64xi8> to memref<?x2xf32>
  %5 = memref.subview %m[0, 1] [%n, 2] [1, 2] : memref<?x6xf32> to memref<?x2xf32, strided<[6, 2], offset: 1>>
  %6 = memref.dim %m, %n : memref<?x6xf32>
  %7 = memref.cast %m : memref<?x6xf32> to memref<*xf32>
  %8 = memref.rank %u : memref<*xf32>
  %9 = memref.reshape %u(%s) : (memref<*xf32>, memref<1xindex>) -> memref<?xf32>
  %10 = memref.collapse_shape %m [[0, 1]] : memref<?x6xf32> into memref<?xf32>
  %11 = memref.expand_shape %m [[0], [1, 2]] output_shape [%n, 2, 3] : memref<?x6xf32> into memref<?x2x3xf32>
  return
}

// -----

func.func @scf(%n: index, %i: i32, %c: i1, %t: tensor<8xi32>, %part: tensor<1xi32>) {
  %0:2 = scf.for %k = %n to %n step %n iter_args(%a = %i, %b = %c) -> (i32, i1) {
    scf.yield %a, %b : i32, i1
  }
  scf.for %k = %i to %i step %i : i32 {
    %cast = builtin.unrealized_conversion_cast %k : i32 to ui32
    func.call @scf(%n, %k, %c, %t, %part) : (index, i32, i1, tensor<8xi32>, tensor<1xi32>) -> ()
  }
  %1 = scf.if %c -> (i32) {
    scf.yield %i : i32
  } else {
    scf.yield %0#0 : i32
  }
  scf.if %c {
  }
  %2 = scf.while (%a = %i) : (i32) -> index {
    scf.condition(%c) %n : index
  } do {
  ^bb0(%b: index):
    scf.yield %i : i32
  }
  scf.parallel (%x, %y) = (%n, %n) to (%n, %n) step (%n, %n) {
    scf.reduce
  }
  %3 = scf.forall (%x) = (0) to (%n) step (2) shared_outs(%out = %t) -> (tensor<8xi32>) {
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %part into %out[%x] [1] [1] : tensor<1xi32> into tensor<8xi32>
    }
  }
  return
}

// -----

#rows = affine_map<(i, j) -> (i)>
func.func @linalg(%t: tensor<2x3xf32>, %u: tensor<3x2xf32>, %v: tensor<2xf32>, %m: memref<2xf32>, %f: f32) {
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, #rows], iterator_types = ["parallel", "reduction"]}
      ins(%t : tensor<2x3xf32>) outs(%v : tensor<2xf32>) attrs = {t.mark} {
  ^bb0(%in: f32, %out: f32):
    %j = linalg.index 1 : index
    %sum = arith.addf %in, %out : f32
    linalg.yield %sum : f32
  } -> tensor<2xf32>
  linalg.fill ins(%f : f32) outs(%m : memref<2xf32>)
  %1 = linalg.map { arith.mulf } ins(%v, %v : tensor<2xf32>, tensor<2xf32>) outs(%v : tensor<2xf32>)
  %2 = linalg.reduce { arith.addf } ins(%t : tensor<2x3xf32>) outs(%v : tensor<2xf32>) dimensions = [1]
  %3 = linalg.transpose ins(%t : tensor<2x3xf32>) outs(%u : tensor<3x2xf32>) permutation = [1, 0]
  %4 = linalg.broadcast ins(%v : tensor<2xf32>) outs(%t : tensor<2x3xf32>) dimensions = [1]
  return
}

// -----

!weights = tensor<2x!quant.uniform<i8<-127:127>:f32:0, {0.5, 1.0e-3:-4}>>
func.func private @types(!weights, !quant.uniform<u8:f32, 0.25:128>, tuple<si8, none>, complex<f32>, (i1) -> (() -> ()),
    memref<*xi8, 1>, memref<4xi8, affine_map<(i) -> (i * 2)>, 2>, tensor<0x4xf8E5M2, "encoded">)
func.func private @attributes() attributes {
  t.arrays = [array<i8: -1, 2>, array<f64>, array<i1: true>, [], {}, unit],
  t.numbers = [1, 2.5, 3 : index, 255 : ui8, 0x7FC0 : bf16, 1.0e300],
  t.symbols = [@types, @"a b"::@c], "t.odd name" = "tab\t quote\" \C3\A9 \FF",
  t.tensors = [dense<> : tensor<0xi8>, dense<"0x05"> : tensor<3xi1>, dense<"0x0F08"> : tensor<2xi4>, dense<7> : vector<2xi48>]
}

// -----

!T = tensor<4x8xf32>
func.func @elementwise_and_packing(%x: !T, %row: tensor<8xf32>, %packed: tensor<3x2x2x3xf32>, %open: tensor<4x?x?xf32>, %fill: f32, %n: index) {
  %0 = linalg.elementwise kind=#linalg.elementwise_kind<add>
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>]
      ins(%x, %row : !T, tensor<8xf32>) outs(%x : !T) -> !T
  %1 = linalg.elementwise kind=#linalg.elementwise_kind<exp> ins(%x : !T) outs(%x : !T) -> !T
  %2 = linalg.pack %x padding_value(%fill : f32) outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [2, 3]
      into %packed {my.note} : !T -> tensor<3x2x2x3xf32>
  %3 = linalg.unpack %2 outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [2, 3] into %x : tensor<3x2x2x3xf32> -> !T
  %4 = linalg.pack %x inner_dims_pos = [1] inner_tiles = [%n] into %open : !T -> tensor<4x?x?xf32>
  return
}
