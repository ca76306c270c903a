define ptx_kernel void @old_target(i64 %old_target_param_0) {
entry:
  %__local_depot0 = alloca [4 x i8], align 4, addrspace(5)  ; old_target.ptx:13
  %0 = ptrtoint ptr addrspace(5) %__local_depot0 to i64  ; old_target.ptx:13
  %1 = inttoptr i64 %0 to ptr addrspace(5)  ; old_target.ptx:14
  %2 = addrspacecast ptr addrspace(5) %1 to ptr  ; old_target.ptx:14
  %3 = ptrtoint ptr %2 to i64  ; old_target.ptx:14
  %4 = call i32 @softwarp.thread.index.x()  ; old_target.ptx:16
  %5 = inttoptr i64 %3 to ptr  ; old_target.ptx:17
  store i32 %4, ptr %5, align 4  ; old_target.ptx:17
  %6 = zext i32 %4 to i64  ; old_target.ptx:18
  %7 = mul i64 %6, 16  ; old_target.ptx:18
  %8 = add i64 %old_target_param_0, %7  ; old_target.ptx:19
  %9 = inttoptr i64 %3 to ptr  ; old_target.ptx:20
  %10 = load i32, ptr %9, align 4  ; old_target.ptx:20
  %11 = call i32 @softwarp.lane.index()  ; old_target.ptx:21
  %12 = sub i32 %11, 1  ; old_target.ptx:21
  %13 = icmp sge i32 %12, 0  ; old_target.ptx:21
  %14 = select i1 %13, i32 %12, i32 %11  ; old_target.ptx:21
  %15 = call i32 @softwarp.active.mask()  ; old_target.ptx:21
  %16 = call i32 @softwarp.warp.shuffle(i32 %15, i32 %10, i32 %14)  ; old_target.ptx:21
  %17 = icmp sgt i32 %4, 19  ; old_target.ptx:22
  %18 = call i32 @softwarp.active.mask()  ; old_target.ptx:23
  %19 = call i32 @softwarp.warp.ballot(i32 %18, i1 %17)  ; old_target.ptx:23
  %20 = call i32 @softwarp.active.mask()  ; old_target.ptx:24
  %21 = xor i1 %17, true  ; old_target.ptx:24
  %22 = call i32 @softwarp.warp.ballot(i32 %20, i1 %21)  ; old_target.ptx:24
  %23 = icmp eq i32 %22, 0  ; old_target.ptx:24
  %24 = select i1 %23, i32 1, i32 0  ; old_target.ptx:25
  fence syncscope("device") seq_cst  ; old_target.ptx:26
  %25 = insertelement <4 x i32> poison, i32 %16, i32 0  ; old_target.ptx:27
  %26 = insertelement <4 x i32> %25, i32 %19, i32 1  ; old_target.ptx:27
  %27 = insertelement <4 x i32> %26, i32 %24, i32 2  ; old_target.ptx:27
  %28 = insertelement <4 x i32> %27, i32 %4, i32 3  ; old_target.ptx:27
  %29 = inttoptr i64 %8 to ptr  ; old_target.ptx:27
  store <4 x i32> %28, ptr %29, align 16  ; old_target.ptx:27
  ret void  ; old_target.ptx:28
}

declare i32 @softwarp.thread.index.x()

declare i32 @softwarp.lane.index()

declare i32 @softwarp.active.mask()

declare i32 @softwarp.warp.shuffle(i32, i32, i32)

declare i32 @softwarp.warp.ballot(i32, i1)
