@dynamic = external addrspace(3) global [0 x i8], align 4
@mailbox = internal addrspace(3) global [128 x i8] undef, align 4

define ptx_kernel void @barriers(i64 %out) {
entry:
  %0 = call i32 @softwarp.thread.index.x()  ; barriers.ptx:14
  %1 = zext i32 %0 to i64  ; barriers.ptx:16
  %2 = mul i64 %1, 24  ; barriers.ptx:16
  %3 = add i64 %2, %out  ; barriers.ptx:16
  %4 = ptrtoint ptr addrspace(3) @dynamic to i32  ; barriers.ptx:18
  %5 = mul i32 %0, 4  ; barriers.ptx:19
  %6 = add i32 %5, %4  ; barriers.ptx:19
  %7 = inttoptr i32 %6 to ptr addrspace(3)  ; barriers.ptx:20
  store i32 %0, ptr addrspace(3) %7, align 4  ; barriers.ptx:20
  call void @softwarp.barrier.sync(i32 0, i32 0)  ; barriers.ptx:21
  %8 = mul i32 %0, -4  ; barriers.ptx:22
  %9 = add i32 %8, %4  ; barriers.ptx:22
  %10 = add i32 %9, 508  ; barriers.ptx:23
  %11 = inttoptr i32 %10 to ptr addrspace(3)  ; barriers.ptx:23
  %12 = load i32, ptr addrspace(3) %11, align 4  ; barriers.ptx:23
  %13 = inttoptr i64 %3 to ptr addrspace(1)  ; barriers.ptx:24
  store i32 %12, ptr addrspace(1) %13, align 4  ; barriers.ptx:24
  %14 = icmp ult i32 %0, 37  ; barriers.ptx:26
  %15 = xor i1 %14, true  ; barriers.ptx:27
  %16 = call i32 @softwarp.barrier.count(i32 0, i32 0, i1 %15)  ; barriers.ptx:27
  %17 = add i64 %3, 4  ; barriers.ptx:28
  %18 = inttoptr i64 %17 to ptr addrspace(1)  ; barriers.ptx:28
  store i32 %16, ptr addrspace(1) %18, align 4  ; barriers.ptx:28
  %19 = call i32 @softwarp.barrier.count(i32 1, i32 0, i1 %14)  ; barriers.ptx:29
  %20 = icmp ne i32 %19, 0  ; barriers.ptx:29
  %21 = select i1 %20, i32 1, i32 0  ; barriers.ptx:30
  %22 = xor i1 %14, true  ; barriers.ptx:31
  %23 = call i32 @softwarp.barrier.count(i32 1, i32 128, i1 %22)  ; barriers.ptx:31
  %24 = icmp eq i32 %23, 0  ; barriers.ptx:31
  %25 = add i32 %21, 2  ; barriers.ptx:32
  %26 = select i1 %24, i32 %25, i32 %21  ; barriers.ptx:32
  %27 = icmp ult i32 %0, 128  ; barriers.ptx:33
  %28 = xor i1 %27, true  ; barriers.ptx:34
  %29 = call i32 @softwarp.barrier.count(i32 1, i32 0, i1 %28)  ; barriers.ptx:34
  %30 = icmp eq i32 %29, 0  ; barriers.ptx:34
  %31 = add i32 %26, 4  ; barriers.ptx:35
  %32 = select i1 %30, i32 %31, i32 %26  ; barriers.ptx:35
  %33 = xor i1 %27, true  ; barriers.ptx:36
  %34 = call i32 @softwarp.barrier.count(i32 1, i32 0, i1 %33)  ; barriers.ptx:36
  %35 = icmp ne i32 %34, 0  ; barriers.ptx:36
  %36 = add i32 %32, 8  ; barriers.ptx:37
  %37 = select i1 %35, i32 %36, i32 %32  ; barriers.ptx:37
  %38 = add i64 %3, 8  ; barriers.ptx:38
  %39 = inttoptr i64 %38 to ptr addrspace(1)  ; barriers.ptx:38
  store i32 %37, ptr addrspace(1) %39, align 4  ; barriers.ptx:38
  %40 = and i32 %0, 31  ; barriers.ptx:41
  %41 = ptrtoint ptr addrspace(3) @mailbox to i32  ; barriers.ptx:42
  %42 = mul i32 %40, 4  ; barriers.ptx:43
  %43 = add i32 %42, %41  ; barriers.ptx:43
  %44 = lshr i32 %0, 5  ; barriers.ptx:44
  %45 = icmp eq i32 %44, 2  ; barriers.ptx:45
  br i1 %45, label %46, label %47  ; barriers.ptx:46
46:
  ret void  ; barriers.ptx:46
47:
  %48 = icmp eq i32 %44, 3  ; barriers.ptx:47
  br i1 %48, label %49, label %51  ; barriers.ptx:48
49:
  %50 = inttoptr i32 %43 to ptr addrspace(3)  ; barriers.ptx:48
  store i32 %0, ptr addrspace(3) %50, align 4  ; barriers.ptx:48
  br label %51  ; barriers.ptx:48
51:
  br i1 %48, label %52, label %53  ; barriers.ptx:49
52:
  call void @softwarp.barrier.arrive(i32 5, i32 64)  ; barriers.ptx:49
  br label %53  ; barriers.ptx:49
53:
  %54 = icmp ne i32 %44, 0  ; barriers.ptx:50
  br i1 %54, label %all, label %55  ; barriers.ptx:51
55:
  call void @softwarp.barrier.sync(i32 5, i32 64)  ; barriers.ptx:52
  %56 = inttoptr i32 %43 to ptr addrspace(3)  ; barriers.ptx:53
  %57 = load i32, ptr addrspace(3) %56, align 4  ; barriers.ptx:53
  %58 = add i64 %3, 12  ; barriers.ptx:54
  %59 = inttoptr i64 %58 to ptr addrspace(1)  ; barriers.ptx:54
  store i32 %57, ptr addrspace(1) %59, align 4  ; barriers.ptx:54
  br label %all  ; barriers.ptx:54
all:
  call void @softwarp.barrier.sync(i32 0, i32 0)  ; barriers.ptx:56
  %60 = inttoptr i32 %43 to ptr addrspace(3)  ; barriers.ptx:57
  %61 = load i32, ptr addrspace(3) %60, align 4  ; barriers.ptx:57
  %62 = add i64 %3, 16  ; barriers.ptx:58
  %63 = inttoptr i64 %62 to ptr addrspace(1)  ; barriers.ptx:58
  store i32 %61, ptr addrspace(1) %63, align 4  ; barriers.ptx:58
  ret void  ; barriers.ptx:59
}

declare i32 @softwarp.thread.index.x()

declare void @softwarp.barrier.sync(i32, i32)

declare i32 @softwarp.barrier.count(i32, i32, i1)

declare void @softwarp.barrier.arrive(i32, i32)
