define ptx_kernel void @branches(i64 %out) {
entry:
  %0 = call i32 @softwarp.thread.index.x()  ; branches.ptx:11
  %1 = zext i32 %0 to i64  ; branches.ptx:13
  %2 = mul i64 %1, 12  ; branches.ptx:13
  %3 = add i64 %2, %out  ; branches.ptx:13
  %4 = add i32 %0, 1  ; branches.ptx:15
  br label %collatz  ; branches.ptx:16
collatz:
  %5 = phi i32 [ %4, %entry ], [ %16, %8 ]
  %6 = phi i32 [ 0, %entry ], [ %17, %8 ]
  %7 = icmp eq i32 %5, 1  ; branches.ptx:18
  br i1 %7, label %counted, label %8  ; branches.ptx:19
8:
  %9 = and i32 %5, 1  ; branches.ptx:20
  %10 = icmp eq i32 %9, 0  ; branches.ptx:21
  %11 = lshr i32 %5, 1  ; branches.ptx:22
  %12 = select i1 %10, i32 %11, i32 %5  ; branches.ptx:22
  %13 = xor i1 %10, true  ; branches.ptx:23
  %14 = mul i32 %12, 3  ; branches.ptx:23
  %15 = add i32 %14, 1  ; branches.ptx:23
  %16 = select i1 %13, i32 %15, i32 %12  ; branches.ptx:23
  %17 = add i32 %6, 1  ; branches.ptx:24
  br label %collatz  ; branches.ptx:25
counted:
  %18 = inttoptr i64 %3 to ptr addrspace(1)  ; branches.ptx:27
  store i32 %6, ptr addrspace(1) %18, align 4  ; branches.ptx:27
  %19 = and i32 %0, 3  ; branches.ptx:29
  switch i32 %19, label %20 [
    i32 0, label %case0
    i32 1, label %case1
    i32 2, label %case2
    i32 3, label %case0
  ]  ; branches.ptx:31
20:
  call void @llvm.trap()  ; branches.ptx:31
  unreachable  ; branches.ptx:31
case0:
  br label %chosen  ; branches.ptx:34
case1:
  %21 = add i32 %19, 10  ; branches.ptx:36
  br label %case2  ; branches.ptx:36
case2:
  %22 = phi i32 [ %19, %counted ], [ %21, %case1 ]
  %23 = mul i32 %22, 2  ; branches.ptx:38
  br label %chosen  ; branches.ptx:38
chosen:
  %24 = phi i32 [ 100, %case0 ], [ %23, %case2 ]
  br label %chosen.1  ; branches.ptx:40
chosen.1:
  %25 = add i64 %3, 4  ; branches.ptx:40
  %26 = inttoptr i64 %25 to ptr addrspace(1)  ; branches.ptx:40
  store i32 %24, ptr addrspace(1) %26, align 4  ; branches.ptx:40
  %27 = icmp uge i32 %0, 60  ; branches.ptx:42
  br i1 %27, label %28, label %29  ; branches.ptx:43
28:
  ret void  ; branches.ptx:43
29:
  %30 = and i32 %0, 1  ; branches.ptx:45
  %31 = icmp eq i32 %30, 1  ; branches.ptx:46
  br i1 %31, label %doubling, label %adding  ; branches.ptx:47
adding:
  %32 = phi i32 [ 0, %29 ], [ %35, %doubling ]
  %33 = add i32 %32, 3  ; branches.ptx:50
  br label %doubling  ; branches.ptx:50
doubling:
  %34 = phi i32 [ 0, %29 ], [ %33, %adding ]
  %35 = shl i32 %34, 1  ; branches.ptx:52
  %36 = icmp ult i32 %35, %0  ; branches.ptx:53
  br i1 %36, label %adding, label %37  ; branches.ptx:54
37:
  %38 = add i64 %3, 8  ; branches.ptx:55
  %39 = inttoptr i64 %38 to ptr addrspace(1)  ; branches.ptx:55
  store i32 %35, ptr addrspace(1) %39, align 4  ; branches.ptx:55
  ret void  ; branches.ptx:55
}

declare i32 @softwarp.thread.index.x()

declare void @llvm.trap()
