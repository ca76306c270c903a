define ptx_kernel void @calls(i64 %out) {
entry:
  %0 = call i32 @softwarp.thread.index.x()  ; calls.ptx:64
  %1 = zext i32 %0 to i64  ; calls.ptx:66
  %2 = mul i64 %1, 32  ; calls.ptx:66
  %3 = add i64 %2, %out  ; calls.ptx:66
  %4 = uitofp i32 %0 to double  ; calls.ptx:67
  %5 = bitcast double %4 to i64  ; calls.ptx:67
  %6 = bitcast double %4 to i64  ; calls.ptx:72
  %7 = zext i32 %0 to i64  ; calls.ptx:73
  %8 = and i64 %7, -281470681743361  ; calls.ptx:74
  %9 = or i64 %8, 2203318222848  ; calls.ptx:74
  %10 = call { i64, i64 } @swap(i64 %6, i64 %9, i32 254)  ; calls.ptx:76
  %11 = extractvalue { i64, i64 } %10, 0  ; calls.ptx:76
  %12 = extractvalue { i64, i64 } %10, 1  ; calls.ptx:76
  %13 = bitcast i64 %12 to double  ; calls.ptx:78
  %14 = inttoptr i64 %3 to ptr addrspace(1)  ; calls.ptx:80
  store i64 %11, ptr addrspace(1) %14, align 8  ; calls.ptx:80
  %15 = add i64 %3, 8  ; calls.ptx:81
  %16 = inttoptr i64 %15 to ptr addrspace(1)  ; calls.ptx:81
  store double %13, ptr addrspace(1) %16, align 8  ; calls.ptx:81
  %17 = urem i32 %0, 10  ; calls.ptx:83
  %18 = call i32 @fibonacci(i32 %17)  ; calls.ptx:84
  %19 = add i64 %3, 16  ; calls.ptx:85
  %20 = inttoptr i64 %19 to ptr addrspace(1)  ; calls.ptx:85
  store i32 %18, ptr addrspace(1) %20, align 4  ; calls.ptx:85
  %21 = urem i32 %0, 3  ; calls.ptx:87
  %22 = call i32 @element(i32 1056964608, i32 1069547520, i32 1075838976, i32 %21)  ; calls.ptx:94
  %23 = bitcast i32 %22 to float  ; calls.ptx:95
  %24 = add i64 %3, 20  ; calls.ptx:97
  %25 = inttoptr i64 %24 to ptr addrspace(1)  ; calls.ptx:97
  store float %23, ptr addrspace(1) %25, align 4  ; calls.ptx:97
  %26 = icmp eq i32 %21, 0  ; calls.ptx:99
  br i1 %26, label %27, label %28  ; calls.ptx:100
27:
  call void @leave()  ; calls.ptx:100
  br label %28  ; calls.ptx:100
28:
  %29 = add i64 %3, 24  ; calls.ptx:101
  %30 = inttoptr i64 %29 to ptr addrspace(1)  ; calls.ptx:101
  store i64 1, ptr addrspace(1) %30, align 8  ; calls.ptx:101
  ret void  ; calls.ptx:102
}

declare i32 @softwarp.thread.index.x()

define internal { i64, i64 } @swap(i64 %0, i64 %1, i32 %2) {
entry:
  %3 = bitcast i64 %0 to double  ; calls.ptx:11
  %4 = trunc i64 %1 to i32  ; calls.ptx:12
  %5 = lshr i64 %1, 32  ; calls.ptx:13
  %6 = trunc i64 %5 to i8  ; calls.ptx:13
  %7 = lshr i64 %1, 40  ; calls.ptx:13
  %8 = trunc i64 %7 to i8  ; calls.ptx:13
  %9 = zext i8 %6 to i16  ; calls.ptx:13
  %10 = zext i8 %8 to i16  ; calls.ptx:13
  %11 = trunc i32 %2 to i8  ; calls.ptx:14
  %12 = sext i8 %11 to i32  ; calls.ptx:14
  %13 = add i32 %4, %12  ; calls.ptx:15
  %14 = zext i32 %13 to i64  ; calls.ptx:16
  %15 = and i64 0, -4294967296  ; calls.ptx:16
  %16 = or i64 %15, %14  ; calls.ptx:16
  %17 = zext i8 %8 to i64  ; calls.ptx:17
  %18 = shl i64 %17, 32  ; calls.ptx:17
  %19 = and i64 %16, -1095216660481  ; calls.ptx:17
  %20 = or i64 %19, %18  ; calls.ptx:17
  %21 = zext i8 %6 to i64  ; calls.ptx:18
  %22 = shl i64 %21, 40  ; calls.ptx:18
  %23 = and i64 %20, -280375465082881  ; calls.ptx:18
  %24 = or i64 %23, %22  ; calls.ptx:18
  %25 = and i64 %24, 281474976710655  ; calls.ptx:19
  %26 = insertvalue { i64, i64 } poison, i64 %25, 0  ; calls.ptx:21
  %27 = insertvalue { i64, i64 } %26, i64 %0, 1  ; calls.ptx:21
  ret { i64, i64 } %27  ; calls.ptx:21
}

define internal i32 @fibonacci(i32 %0) {
entry:
  %1 = icmp ult i32 %0, 2  ; calls.ptx:29
  br i1 %1, label %2, label %3  ; calls.ptx:30
2:
  ret i32 %0  ; calls.ptx:30
3:
  %4 = sub i32 %0, 1  ; calls.ptx:31
  %5 = sub i32 %0, 2  ; calls.ptx:32
  %6 = call i32 @fibonacci(i32 %4)  ; calls.ptx:33
  %7 = call i32 @fibonacci(i32 %5)  ; calls.ptx:34
  %8 = add i32 %6, %7  ; calls.ptx:35
  ret i32 %8  ; calls.ptx:36
}

define internal i32 @element(i32 %0, i32 %1, i32 %2, i32 %3) {
entry:
  %values = alloca [12 x i8], align 4, addrspace(5)  ; calls.ptx:44
  %4 = ptrtoint ptr addrspace(5) %values to i64  ; calls.ptx:44
  %5 = inttoptr i64 %4 to ptr addrspace(5)  ; calls.ptx:44
  store i32 %0, ptr addrspace(5) %5, align 4  ; calls.ptx:44
  %6 = ptrtoint ptr addrspace(5) %values to i64  ; calls.ptx:44
  %7 = add i64 %6, 4  ; calls.ptx:44
  %8 = inttoptr i64 %7 to ptr addrspace(5)  ; calls.ptx:44
  store i32 %1, ptr addrspace(5) %8, align 4  ; calls.ptx:44
  %9 = ptrtoint ptr addrspace(5) %values to i64  ; calls.ptx:44
  %10 = add i64 %9, 8  ; calls.ptx:44
  %11 = inttoptr i64 %10 to ptr addrspace(5)  ; calls.ptx:44
  store i32 %2, ptr addrspace(5) %11, align 4  ; calls.ptx:44
  %12 = ptrtoint ptr addrspace(5) %values to i64  ; calls.ptx:44
  %13 = zext i32 %3 to i64  ; calls.ptx:46
  %14 = mul i64 %13, 4  ; calls.ptx:46
  %15 = add i64 %14, %12  ; calls.ptx:46
  %16 = inttoptr i64 %15 to ptr addrspace(5)  ; calls.ptx:47
  %17 = load float, ptr addrspace(5) %16, align 4  ; calls.ptx:47
  %18 = bitcast float %17 to i32  ; calls.ptx:48
  ret i32 %18  ; calls.ptx:49
}

define internal void @leave() {
entry:
  call void @softwarp.exit()  ; calls.ptx:54
  unreachable  ; calls.ptx:54
}

declare void @softwarp.exit()
