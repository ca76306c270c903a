define ptx_kernel void @stack(i64 %out) {
entry:
  %depot = alloca [16 x i8], align 4, addrspace(5)  ; stack.ptx:28
  %0 = alloca [8 x i8], align 4, addrspace(5)  ; stack.ptx:59
  %1 = call i32 @softwarp.thread.index.x()  ; stack.ptx:24
  %2 = zext i32 %1 to i64  ; stack.ptx:26
  %3 = mul i64 %2, 12  ; stack.ptx:26
  %4 = add i64 %3, %out  ; stack.ptx:26
  %5 = ptrtoint ptr addrspace(5) %depot to i64  ; stack.ptx:28
  %6 = inttoptr i64 %5 to ptr addrspace(5)  ; stack.ptx:28
  store i32 10, ptr addrspace(5) %6, align 4  ; stack.ptx:28
  %7 = ptrtoint ptr addrspace(5) %depot to i64  ; stack.ptx:29
  %8 = add i64 %7, 4  ; stack.ptx:29
  %9 = inttoptr i64 %8 to ptr addrspace(5)  ; stack.ptx:29
  store i32 20, ptr addrspace(5) %9, align 4  ; stack.ptx:29
  %10 = and i32 %1, 1  ; stack.ptx:30
  %11 = ptrtoint ptr addrspace(5) %depot to i64  ; stack.ptx:31
  %12 = zext i32 %10 to i64  ; stack.ptx:32
  %13 = mul i64 %12, 4  ; stack.ptx:32
  %14 = add i64 %13, %11  ; stack.ptx:32
  %15 = inttoptr i64 %14 to ptr addrspace(5)  ; stack.ptx:33
  %16 = load i32, ptr addrspace(5) %15, align 4  ; stack.ptx:33
  %17 = inttoptr i64 %4 to ptr addrspace(1)  ; stack.ptx:34
  store i32 %16, ptr addrspace(1) %17, align 4  ; stack.ptx:34
  %18 = zext i32 %10 to i64  ; stack.ptx:37
  %19 = mul i64 %18, 64  ; stack.ptx:37
  %20 = add i64 %19, 64  ; stack.ptx:37
  br label %again  ; stack.ptx:38
again:
  %21 = phi i32 [ 0, %entry ], [ %37, %again ]
  %22 = phi i32 [ 0, %entry ], [ %35, %again ]
  %23 = call ptr addrspace(5) @llvm.stacksave.p5()  ; stack.ptx:40
  %24 = ptrtoint ptr addrspace(5) %23 to i64  ; stack.ptx:40
  %25 = alloca i8, i64 %20, align 16, addrspace(5)  ; stack.ptx:41
  %26 = ptrtoint ptr addrspace(5) %25 to i64  ; stack.ptx:41
  %27 = add i64 %26, 60  ; stack.ptx:42
  %28 = inttoptr i64 %27 to ptr addrspace(5)  ; stack.ptx:42
  store i32 %21, ptr addrspace(5) %28, align 4  ; stack.ptx:42
  %29 = inttoptr i64 %26 to ptr addrspace(5)  ; stack.ptx:43
  %30 = addrspacecast ptr addrspace(5) %29 to ptr  ; stack.ptx:43
  %31 = ptrtoint ptr %30 to i64  ; stack.ptx:43
  %32 = add i64 %31, 60  ; stack.ptx:44
  %33 = inttoptr i64 %32 to ptr  ; stack.ptx:44
  %34 = load volatile i32, ptr %33, align 4  ; stack.ptx:44
  %35 = add i32 %22, %34  ; stack.ptx:45
  %36 = inttoptr i64 %24 to ptr addrspace(5)  ; stack.ptx:46
  call void @llvm.stackrestore.p5(ptr addrspace(5) %36)  ; stack.ptx:46
  %37 = add i32 %21, 1  ; stack.ptx:47
  %38 = icmp ult i32 %37, 5000  ; stack.ptx:48
  br i1 %38, label %again, label %39  ; stack.ptx:49
39:
  %40 = add i64 %4, 4  ; stack.ptx:50
  %41 = inttoptr i64 %40 to ptr addrspace(1)  ; stack.ptx:50
  store i32 %35, ptr addrspace(1) %41, align 4  ; stack.ptx:50
  %42 = ptrtoint ptr addrspace(5) %0 to i64  ; stack.ptx:59
  %43 = inttoptr i64 %42 to ptr addrspace(5)  ; stack.ptx:59
  store i32 5, ptr addrspace(5) %43, align 4  ; stack.ptx:59
  %44 = ptrtoint ptr addrspace(5) %0 to i64  ; stack.ptx:59
  %45 = add i64 %44, 4  ; stack.ptx:59
  %46 = inttoptr i64 %45 to ptr addrspace(5)  ; stack.ptx:59
  store i32 %1, ptr addrspace(5) %46, align 4  ; stack.ptx:59
  %47 = ptrtoint ptr addrspace(5) %0 to i64  ; stack.ptx:59
  %48 = call i32 @last(i32 2, i64 %47)  ; stack.ptx:59
  %49 = add i64 %4, 8  ; stack.ptx:62
  %50 = inttoptr i64 %49 to ptr addrspace(1)  ; stack.ptx:62
  store i32 %48, ptr addrspace(1) %50, align 4  ; stack.ptx:62
  ret void  ; stack.ptx:63
}

declare i32 @softwarp.thread.index.x()

declare ptr addrspace(5) @llvm.stacksave.p5()

declare void @llvm.stackrestore.p5(ptr addrspace(5))

define internal i32 @last(i32 %0, i64 %1) {
entry:
  %2 = inttoptr i64 %1 to ptr addrspace(5)  ; stack.ptx:10
  %3 = ptrtoint ptr addrspace(5) %2 to i64  ; stack.ptx:11
  %4 = zext i32 %0 to i64  ; stack.ptx:12
  %5 = mul i64 %4, 4  ; stack.ptx:12
  %6 = add i64 %5, %3  ; stack.ptx:12
  %7 = add i64 %6, -4  ; stack.ptx:13
  %8 = inttoptr i64 %7 to ptr addrspace(5)  ; stack.ptx:13
  %9 = load i32, ptr addrspace(5) %8, align 4  ; stack.ptx:13
  ret i32 %9  ; stack.ptx:15
}
