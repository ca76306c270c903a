@table = addrspace(1) global <{ ptr, ptr }> <{ ptr @twice, ptr @square }>, align 8

define ptx_kernel void @indirect(i64 %out) {
entry:
  %0 = call i32 @softwarp.thread.index.x()  ; indirect.ptx:43
  %1 = zext i32 %0 to i64  ; indirect.ptx:45
  %2 = mul i64 %1, 12  ; indirect.ptx:45
  %3 = add i64 %2, %out  ; indirect.ptx:45
  %4 = and i32 %0, 1  ; indirect.ptx:46
  %5 = ptrtoint ptr addrspace(1) @table to i64  ; indirect.ptx:48
  %6 = zext i32 %4 to i64  ; indirect.ptx:49
  %7 = mul i64 %6, 8  ; indirect.ptx:49
  %8 = add i64 %7, %5  ; indirect.ptx:49
  %9 = inttoptr i64 %8 to ptr addrspace(1)  ; indirect.ptx:50
  %10 = load i64, ptr addrspace(1) %9, align 8  ; indirect.ptx:50
  %11 = inttoptr i64 %10 to ptr  ; indirect.ptx:56
  %12 = call i32 %11(i32 %0)  ; indirect.ptx:56
  %13 = inttoptr i64 %3 to ptr addrspace(1)  ; indirect.ptx:59
  store i32 %12, ptr addrspace(1) %13, align 4  ; indirect.ptx:59
  %14 = icmp eq i32 %4, 0  ; indirect.ptx:61
  %15 = ptrtoint ptr @negate to i64  ; indirect.ptx:62
  %16 = select i1 %14, i64 %15, i64 %10  ; indirect.ptx:62
  %17 = inttoptr i64 %16 to ptr  ; indirect.ptx:64
  %18 = call i32 %17(i32 %0)  ; indirect.ptx:64
  %19 = add i64 %3, 4  ; indirect.ptx:65
  %20 = inttoptr i64 %19 to ptr addrspace(1)  ; indirect.ptx:65
  store i32 %18, ptr addrspace(1) %20, align 4  ; indirect.ptx:65
  %21 = call i32 @twice(i32 21)  ; indirect.ptx:67
  %22 = add i64 %3, 8  ; indirect.ptx:68
  %23 = inttoptr i64 %22 to ptr addrspace(1)  ; indirect.ptx:68
  store i32 %21, ptr addrspace(1) %23, align 4  ; indirect.ptx:68
  ret void  ; indirect.ptx:69
}

declare i32 @softwarp.thread.index.x()

define internal i32 @negate(i32 %0) {
entry:
  %1 = sub i32 0, %0  ; indirect.ptx:28
  ret i32 %1  ; indirect.ptx:30
}

define internal i32 @twice(i32 %0) {
entry:
  %1 = add i32 %0, %0  ; indirect.ptx:10
  ret i32 %1  ; indirect.ptx:12
}

define internal i32 @square(i32 %0) {
entry:
  %1 = mul i32 %0, %0  ; indirect.ptx:19
  ret i32 %1  ; indirect.ptx:21
}
