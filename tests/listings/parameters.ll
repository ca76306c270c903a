define ptx_kernel void @parameters(i64 %out, i8 %byte, i32 %word, i64 %number, ptr addrspace(4) byref([16 x i8]) align 8 %record, ptr addrspace(4) byref([4 x i8]) align 4 %addressed) {
entry:
  %0 = call i32 @softwarp.thread.index.x()  ; parameters.ptx:21
  %1 = zext i32 %0 to i64  ; parameters.ptx:22
  %2 = mul i64 %1, 64  ; parameters.ptx:22
  %3 = add i64 %2, %out  ; parameters.ptx:22
  %4 = zext i8 %byte to i64  ; parameters.ptx:23
  %5 = inttoptr i64 %3 to ptr addrspace(1)  ; parameters.ptx:24
  store i64 %4, ptr addrspace(1) %5, align 8  ; parameters.ptx:24
  %6 = sext i32 %word to i64  ; parameters.ptx:25
  %7 = add i64 %3, 8  ; parameters.ptx:26
  %8 = inttoptr i64 %7 to ptr addrspace(1)  ; parameters.ptx:26
  store i64 %6, ptr addrspace(1) %8, align 8  ; parameters.ptx:26
  %9 = lshr i64 %number, 32  ; parameters.ptx:27
  %10 = trunc i64 %9 to i32  ; parameters.ptx:27
  %11 = add i64 %3, 16  ; parameters.ptx:28
  %12 = inttoptr i64 %11 to ptr addrspace(1)  ; parameters.ptx:28
  store i32 %10, ptr addrspace(1) %12, align 4  ; parameters.ptx:28
  %13 = ptrtoint ptr addrspace(4) %record to i64  ; parameters.ptx:29
  %14 = inttoptr i64 %13 to ptr addrspace(4)  ; parameters.ptx:29
  %15 = load <2 x i32>, ptr addrspace(4) %14, align 8  ; parameters.ptx:29
  %16 = extractelement <2 x i32> %15, i32 0  ; parameters.ptx:29
  %17 = extractelement <2 x i32> %15, i32 1  ; parameters.ptx:29
  %18 = add i64 %3, 24  ; parameters.ptx:30
  %19 = insertelement <2 x i32> poison, i32 %17, i32 0  ; parameters.ptx:30
  %20 = insertelement <2 x i32> %19, i32 %16, i32 1  ; parameters.ptx:30
  %21 = inttoptr i64 %18 to ptr addrspace(1)  ; parameters.ptx:30
  store <2 x i32> %20, ptr addrspace(1) %21, align 8  ; parameters.ptx:30
  %22 = ptrtoint ptr addrspace(4) %record to i64  ; parameters.ptx:31
  %23 = add i64 %22, 8  ; parameters.ptx:31
  %24 = inttoptr i64 %23 to ptr addrspace(4)  ; parameters.ptx:31
  %25 = load <4 x i8>, ptr addrspace(4) %24, align 4  ; parameters.ptx:31
  %26 = extractelement <4 x i8> %25, i32 0  ; parameters.ptx:31
  %27 = extractelement <4 x i8> %25, i32 1  ; parameters.ptx:31
  %28 = extractelement <4 x i8> %25, i32 2  ; parameters.ptx:31
  %29 = extractelement <4 x i8> %25, i32 3  ; parameters.ptx:31
  %30 = zext i8 %26 to i16  ; parameters.ptx:31
  %31 = zext i8 %27 to i16  ; parameters.ptx:31
  %32 = zext i8 %28 to i16  ; parameters.ptx:31
  %33 = zext i8 %29 to i16  ; parameters.ptx:31
  %34 = add i64 %3, 32  ; parameters.ptx:32
  %35 = insertelement <4 x i16> poison, i16 %30, i32 0  ; parameters.ptx:32
  %36 = insertelement <4 x i16> %35, i16 %31, i32 1  ; parameters.ptx:32
  %37 = insertelement <4 x i16> %36, i16 %32, i32 2  ; parameters.ptx:32
  %38 = insertelement <4 x i16> %37, i16 %33, i32 3  ; parameters.ptx:32
  %39 = inttoptr i64 %34 to ptr addrspace(1)  ; parameters.ptx:32
  store <4 x i16> %38, ptr addrspace(1) %39, align 8  ; parameters.ptx:32
  %40 = ptrtoint ptr addrspace(4) %record to i64  ; parameters.ptx:34
  %41 = zext i32 %0 to i64  ; parameters.ptx:35
  %42 = mul i64 %41, 4  ; parameters.ptx:35
  %43 = add i64 %42, %40  ; parameters.ptx:35
  %44 = inttoptr i64 %43 to ptr addrspace(4)  ; parameters.ptx:36
  %45 = load i32, ptr addrspace(4) %44, align 4  ; parameters.ptx:36
  %46 = add i64 %3, 40  ; parameters.ptx:37
  %47 = inttoptr i64 %46 to ptr addrspace(1)  ; parameters.ptx:37
  store i32 %45, ptr addrspace(1) %47, align 4  ; parameters.ptx:37
  %48 = ptrtoint ptr addrspace(4) %addressed to i64  ; parameters.ptx:38
  %49 = inttoptr i64 %48 to ptr addrspace(4)  ; parameters.ptx:39
  %50 = addrspacecast ptr addrspace(4) %49 to ptr  ; parameters.ptx:39
  %51 = ptrtoint ptr %50 to i64  ; parameters.ptx:39
  %52 = inttoptr i64 %51 to ptr  ; parameters.ptx:40
  %53 = load i32, ptr %52, align 4  ; parameters.ptx:40
  %54 = add i64 %3, 48  ; parameters.ptx:41
  %55 = inttoptr i64 %54 to ptr addrspace(1)  ; parameters.ptx:41
  store i32 %53, ptr addrspace(1) %55, align 4  ; parameters.ptx:41
  ret void  ; parameters.ptx:42
}

declare i32 @softwarp.thread.index.x()
