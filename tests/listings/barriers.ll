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
  %17 = call i32 @softwarp.barrier.count(i32 2, i32 0, i1 %14)  ; barriers.ptx:28
  %18 = mul i32 %17, 1000  ; barriers.ptx:29
  %19 = add i32 %18, %16  ; barriers.ptx:29
  %20 = add i64 %3, 4  ; barriers.ptx:30
  %21 = inttoptr i64 %20 to ptr addrspace(1)  ; barriers.ptx:30
  store i32 %19, ptr addrspace(1) %21, align 4  ; barriers.ptx:30
  %22 = call i32 @softwarp.barrier.count(i32 1, i32 0, i1 %14)  ; barriers.ptx:31
  %23 = icmp ne i32 %22, 0  ; barriers.ptx:31
  %24 = select i1 %23, i32 1, i32 0  ; barriers.ptx:32
  %25 = xor i1 %14, true  ; barriers.ptx:33
  %26 = call i32 @softwarp.barrier.count(i32 1, i32 128, i1 %25)  ; barriers.ptx:33
  %27 = icmp eq i32 %26, 0  ; barriers.ptx:33
  %28 = add i32 %24, 2  ; barriers.ptx:34
  %29 = select i1 %27, i32 %28, i32 %24  ; barriers.ptx:34
  %30 = icmp ult i32 %0, 128  ; barriers.ptx:35
  %31 = xor i1 %30, true  ; barriers.ptx:36
  %32 = call i32 @softwarp.barrier.count(i32 1, i32 0, i1 %31)  ; barriers.ptx:36
  %33 = icmp eq i32 %32, 0  ; barriers.ptx:36
  %34 = add i32 %29, 4  ; barriers.ptx:37
  %35 = select i1 %33, i32 %34, i32 %29  ; barriers.ptx:37
  %36 = xor i1 %30, true  ; barriers.ptx:38
  %37 = call i32 @softwarp.barrier.count(i32 1, i32 0, i1 %36)  ; barriers.ptx:38
  %38 = icmp ne i32 %37, 0  ; barriers.ptx:38
  %39 = add i32 %35, 8  ; barriers.ptx:39
  %40 = select i1 %38, i32 %39, i32 %35  ; barriers.ptx:39
  %41 = add i64 %3, 8  ; barriers.ptx:40
  %42 = inttoptr i64 %41 to ptr addrspace(1)  ; barriers.ptx:40
  store i32 %40, ptr addrspace(1) %42, align 4  ; barriers.ptx:40
  %43 = and i32 %0, 31  ; barriers.ptx:43
  %44 = ptrtoint ptr addrspace(3) @mailbox to i32  ; barriers.ptx:44
  %45 = mul i32 %43, 4  ; barriers.ptx:45
  %46 = add i32 %45, %44  ; barriers.ptx:45
  %47 = lshr i32 %0, 5  ; barriers.ptx:46
  %48 = icmp eq i32 %47, 2  ; barriers.ptx:47
  br i1 %48, label %49, label %50  ; barriers.ptx:48
49:
  ret void  ; barriers.ptx:48
50:
  %51 = icmp eq i32 %47, 3  ; barriers.ptx:49
  br i1 %51, label %52, label %54  ; barriers.ptx:50
52:
  %53 = inttoptr i32 %46 to ptr addrspace(3)  ; barriers.ptx:50
  store i32 %0, ptr addrspace(3) %53, align 4  ; barriers.ptx:50
  br label %54  ; barriers.ptx:50
54:
  br i1 %51, label %55, label %56  ; barriers.ptx:51
55:
  call void @softwarp.barrier.arrive(i32 5, i32 64)  ; barriers.ptx:51
  br label %56  ; barriers.ptx:51
56:
  %57 = icmp ne i32 %47, 0  ; barriers.ptx:52
  br i1 %57, label %all, label %58  ; barriers.ptx:53
58:
  call void @softwarp.barrier.sync(i32 5, i32 64)  ; barriers.ptx:54
  %59 = inttoptr i32 %46 to ptr addrspace(3)  ; barriers.ptx:55
  %60 = load i32, ptr addrspace(3) %59, align 4  ; barriers.ptx:55
  %61 = add i64 %3, 12  ; barriers.ptx:56
  %62 = inttoptr i64 %61 to ptr addrspace(1)  ; barriers.ptx:56
  store i32 %60, ptr addrspace(1) %62, align 4  ; barriers.ptx:56
  br label %all  ; barriers.ptx:56
all:
  call void @softwarp.barrier.sync(i32 0, i32 0)  ; barriers.ptx:58
  %63 = inttoptr i32 %46 to ptr addrspace(3)  ; barriers.ptx:59
  %64 = load i32, ptr addrspace(3) %63, align 4  ; barriers.ptx:59
  %65 = add i64 %3, 16  ; barriers.ptx:60
  %66 = inttoptr i64 %65 to ptr addrspace(1)  ; barriers.ptx:60
  store i32 %64, ptr addrspace(1) %66, align 4  ; barriers.ptx:60
  ret void  ; barriers.ptx:61
}

declare i32 @softwarp.thread.index.x()

declare void @softwarp.barrier.sync(i32, i32)

declare i32 @softwarp.barrier.count(i32, i32, i1)

declare void @softwarp.barrier.arrive(i32, i32)
