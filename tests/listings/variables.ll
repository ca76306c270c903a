@grid = addrspace(1) global <{ [12 x i8], [12 x i8] }> <{ [12 x i8] c"\01\00\00\00\FE\FF\FF\FF\03\00\00\00", [12 x i8] zeroinitializer }>, align 4
@unset = addrspace(1) global [4 x i8] zeroinitializer, align 4
@weights = addrspace(4) global [12 x i8] c"\00\00\80>\DB\0FI@\00\00\00\BE", align 4
@pair = addrspace(1) global [4 x i8] c"\07\00\10\00", align 4
@pointers = addrspace(1) global <{ ptr, ptr }> <{ ptr getelementptr (i8, ptr addrspacecast (ptr addrspace(1) @grid to ptr), i64 8), ptr addrspacecast (ptr addrspace(4) @weights to ptr) }>, align 8
@packed = addrspace(1) global <{ ptr, [1 x i8], [1 x i8] }> <{ ptr getelementptr (i8, ptr addrspacecast (ptr addrspace(1) @grid to ptr), i64 4), [1 x i8] c"\12", [1 x i8] zeroinitializer }>, align 8
@inner = addrspace(1) global [4 x i8] c"c\00\00\00", align 4

define ptx_kernel void @variables(i64 %out) {
entry:
  %0 = ptrtoint ptr addrspace(1) @grid to i64  ; variables.ptx:23
  %1 = add i64 %0, 4  ; variables.ptx:23
  %2 = inttoptr i64 %1 to ptr addrspace(1)  ; variables.ptx:23
  %3 = load i32, ptr addrspace(1) %2, align 4  ; variables.ptx:23
  %4 = inttoptr i64 %out to ptr addrspace(1)  ; variables.ptx:24
  store i32 %3, ptr addrspace(1) %4, align 4  ; variables.ptx:24
  %5 = ptrtoint ptr addrspace(1) @grid to i64  ; variables.ptx:25
  %6 = add i64 %5, 20  ; variables.ptx:25
  %7 = inttoptr i64 %6 to ptr addrspace(1)  ; variables.ptx:25
  %8 = load i32, ptr addrspace(1) %7, align 4  ; variables.ptx:25
  %9 = add i64 %out, 4  ; variables.ptx:26
  %10 = inttoptr i64 %9 to ptr addrspace(1)  ; variables.ptx:26
  store i32 %8, ptr addrspace(1) %10, align 4  ; variables.ptx:26
  %11 = ptrtoint ptr addrspace(1) @unset to i64  ; variables.ptx:27
  %12 = inttoptr i64 %11 to ptr  ; variables.ptx:27
  %13 = load i32, ptr %12, align 4  ; variables.ptx:27
  %14 = add i64 %out, 8  ; variables.ptx:28
  %15 = inttoptr i64 %14 to ptr addrspace(1)  ; variables.ptx:28
  store i32 %13, ptr addrspace(1) %15, align 4  ; variables.ptx:28
  %16 = ptrtoint ptr addrspace(4) @weights to i64  ; variables.ptx:29
  %17 = add i64 %16, 8  ; variables.ptx:29
  %18 = inttoptr i64 %17 to ptr addrspace(4)  ; variables.ptx:29
  %19 = load i32, ptr addrspace(4) %18, align 4  ; variables.ptx:29
  %20 = add i64 %out, 12  ; variables.ptx:30
  %21 = inttoptr i64 %20 to ptr addrspace(1)  ; variables.ptx:30
  store i32 %19, ptr addrspace(1) %21, align 4  ; variables.ptx:30
  %22 = ptrtoint ptr addrspace(1) @pair to i64  ; variables.ptx:31
  %23 = inttoptr i64 %22 to ptr addrspace(1)  ; variables.ptx:31
  %24 = load i32, ptr addrspace(1) %23, align 4  ; variables.ptx:31
  %25 = add i64 %out, 16  ; variables.ptx:32
  %26 = inttoptr i64 %25 to ptr addrspace(1)  ; variables.ptx:32
  store i32 %24, ptr addrspace(1) %26, align 4  ; variables.ptx:32
  %27 = ptrtoint ptr addrspace(1) @pointers to i64  ; variables.ptx:33
  %28 = inttoptr i64 %27 to ptr addrspace(1)  ; variables.ptx:33
  %29 = load i64, ptr addrspace(1) %28, align 8  ; variables.ptx:33
  %30 = inttoptr i64 %29 to ptr  ; variables.ptx:34
  %31 = load i32, ptr %30, align 4  ; variables.ptx:34
  %32 = add i64 %out, 20  ; variables.ptx:35
  %33 = inttoptr i64 %32 to ptr addrspace(1)  ; variables.ptx:35
  store i32 %31, ptr addrspace(1) %33, align 4  ; variables.ptx:35
  %34 = ptrtoint ptr addrspace(1) @pointers to i64  ; variables.ptx:36
  %35 = add i64 %34, 8  ; variables.ptx:36
  %36 = inttoptr i64 %35 to ptr addrspace(1)  ; variables.ptx:36
  %37 = load i64, ptr addrspace(1) %36, align 8  ; variables.ptx:36
  %38 = add i64 %37, 4  ; variables.ptx:37
  %39 = inttoptr i64 %38 to ptr  ; variables.ptx:37
  %40 = load i32, ptr %39, align 4  ; variables.ptx:37
  %41 = add i64 %out, 24  ; variables.ptx:38
  %42 = inttoptr i64 %41 to ptr addrspace(1)  ; variables.ptx:38
  store i32 %40, ptr addrspace(1) %42, align 4  ; variables.ptx:38
  %43 = ptrtoint ptr addrspace(1) @packed to i64  ; variables.ptx:39
  %44 = inttoptr i64 %43 to ptr addrspace(1)  ; variables.ptx:39
  %45 = load i64, ptr addrspace(1) %44, align 8  ; variables.ptx:39
  %46 = inttoptr i64 %45 to ptr  ; variables.ptx:40
  %47 = load i32, ptr %46, align 4  ; variables.ptx:40
  %48 = add i64 %out, 28  ; variables.ptx:41
  %49 = inttoptr i64 %48 to ptr addrspace(1)  ; variables.ptx:41
  store i32 %47, ptr addrspace(1) %49, align 4  ; variables.ptx:41
  %50 = ptrtoint ptr addrspace(1) @packed to i64  ; variables.ptx:42
  %51 = add i64 %50, 8  ; variables.ptx:42
  %52 = inttoptr i64 %51 to ptr addrspace(1)  ; variables.ptx:42
  %53 = load i16, ptr addrspace(1) %52, align 2  ; variables.ptx:42
  %54 = zext i16 %53 to i32  ; variables.ptx:42
  %55 = add i64 %out, 32  ; variables.ptx:43
  %56 = inttoptr i64 %55 to ptr addrspace(1)  ; variables.ptx:43
  store i32 %54, ptr addrspace(1) %56, align 4  ; variables.ptx:43
  %57 = ptrtoint ptr addrspace(1) @inner to i64  ; variables.ptx:44
  %58 = inttoptr i64 %57 to ptr addrspace(1)  ; variables.ptx:44
  %59 = load i32, ptr addrspace(1) %58, align 4  ; variables.ptx:44
  %60 = add i64 %out, 36  ; variables.ptx:45
  %61 = inttoptr i64 %60 to ptr addrspace(1)  ; variables.ptx:45
  store i32 %59, ptr addrspace(1) %61, align 4  ; variables.ptx:45
  ret void  ; variables.ptx:46
}
