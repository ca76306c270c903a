define ptx_kernel void @positions(i64 %out) {
entry:
  %0 = call i32 @softwarp.thread.index.x()  ; positions.ptx:11
  %1 = call i32 @softwarp.thread.index.y()  ; positions.ptx:11
  %2 = call i32 @softwarp.thread.index.z()  ; positions.ptx:11
  %3 = call i32 @softwarp.block.size.x()  ; positions.ptx:12
  %4 = call i32 @softwarp.block.size.y()  ; positions.ptx:12
  %5 = call i32 @softwarp.block.size.z()  ; positions.ptx:12
  %6 = call i32 @softwarp.block.index.x()  ; positions.ptx:13
  %7 = call i32 @softwarp.block.index.y()  ; positions.ptx:13
  %8 = call i32 @softwarp.block.index.z()  ; positions.ptx:13
  %9 = call i32 @softwarp.grid.size.x()  ; positions.ptx:14
  %10 = call i32 @softwarp.grid.size.y()  ; positions.ptx:14
  %11 = call i32 @softwarp.grid.size.z()  ; positions.ptx:14
  %12 = mul i32 %8, %10  ; positions.ptx:15
  %13 = add i32 %12, %7  ; positions.ptx:15
  %14 = mul i32 %13, %9  ; positions.ptx:16
  %15 = add i32 %14, %6  ; positions.ptx:16
  %16 = mul i32 %15, %5  ; positions.ptx:17
  %17 = add i32 %16, %2  ; positions.ptx:17
  %18 = mul i32 %17, %4  ; positions.ptx:18
  %19 = add i32 %18, %1  ; positions.ptx:18
  %20 = mul i32 %19, %3  ; positions.ptx:19
  %21 = add i32 %20, %0  ; positions.ptx:19
  %22 = zext i32 %21 to i64  ; positions.ptx:21
  %23 = mul i64 %22, 32  ; positions.ptx:21
  %24 = add i64 %23, %out  ; positions.ptx:21
  %25 = call i32 @softwarp.lane.index()  ; positions.ptx:22
  %26 = insertelement <4 x i32> poison, i32 %0, i32 0  ; positions.ptx:24
  %27 = insertelement <4 x i32> %26, i32 %1, i32 1  ; positions.ptx:24
  %28 = insertelement <4 x i32> %27, i32 %2, i32 2  ; positions.ptx:24
  %29 = insertelement <4 x i32> %28, i32 %25, i32 3  ; positions.ptx:24
  %30 = inttoptr i64 %24 to ptr addrspace(1)  ; positions.ptx:24
  store <4 x i32> %29, ptr addrspace(1) %30, align 16  ; positions.ptx:24
  %31 = add i64 %24, 16  ; positions.ptx:25
  %32 = insertelement <4 x i32> poison, i32 %6, i32 0  ; positions.ptx:25
  %33 = insertelement <4 x i32> %32, i32 %7, i32 1  ; positions.ptx:25
  %34 = insertelement <4 x i32> %33, i32 %8, i32 2  ; positions.ptx:25
  %35 = insertelement <4 x i32> %34, i32 %11, i32 3  ; positions.ptx:25
  %36 = inttoptr i64 %31 to ptr addrspace(1)  ; positions.ptx:25
  store <4 x i32> %35, ptr addrspace(1) %36, align 16  ; positions.ptx:25
  ret void  ; positions.ptx:26
}

declare i32 @softwarp.thread.index.x()

declare i32 @softwarp.thread.index.y()

declare i32 @softwarp.thread.index.z()

declare i32 @softwarp.block.size.x()

declare i32 @softwarp.block.size.y()

declare i32 @softwarp.block.size.z()

declare i32 @softwarp.block.index.x()

declare i32 @softwarp.block.index.y()

declare i32 @softwarp.block.index.z()

declare i32 @softwarp.grid.size.x()

declare i32 @softwarp.grid.size.y()

declare i32 @softwarp.grid.size.z()

declare i32 @softwarp.lane.index()
